"""Loads a model's description from its file."""
