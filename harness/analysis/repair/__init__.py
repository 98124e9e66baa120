"""Finds parameter values under which the search violates no requirement."""
