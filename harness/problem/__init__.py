"""Turns a problem file into a validated problem, and evaluates records against it."""
