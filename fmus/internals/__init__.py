"""Describes a model's internal signals, and selects those to record."""
