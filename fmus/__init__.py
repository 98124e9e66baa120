"""Builds, loads and simulates FMUs: maps a stimulus to a trace."""
