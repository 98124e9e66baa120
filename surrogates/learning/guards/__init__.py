"""Learns the guards and resets of an automaton's edges."""
