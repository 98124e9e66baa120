"""Systems of connected FMUs: their description, their validation and SSP packages."""
