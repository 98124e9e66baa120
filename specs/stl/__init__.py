"""Signal temporal logic: parses, evaluates and differentiates requirements."""
