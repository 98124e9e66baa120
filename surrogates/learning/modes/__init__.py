"""Identifies hidden modes, together with their vector fields."""
