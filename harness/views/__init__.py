"""The window and the report. Both only read a dataset, and both draw the same charts."""
