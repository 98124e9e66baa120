"""Persistent storage of simulation records and of each run's journal."""
