"""Copies a Python model to a worker, and computes its identity."""
