"""Finds the stretches of inputs, and the parameters, that a violation needs."""
