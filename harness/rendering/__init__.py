"""Charts of a simulation and their SVG, which the window, the report and notebooks share."""
