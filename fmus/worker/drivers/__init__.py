"""The Python side of the compiled loops: they set up the records, initialize and run jobs."""
