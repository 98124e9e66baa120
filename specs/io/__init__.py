"""Reads and writes logs and input files."""
