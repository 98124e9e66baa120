"""Fits an automaton to training data."""
