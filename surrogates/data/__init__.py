"""Turns traces into training data, and segments them at switches."""
