"""Minimizes robustness on the automaton to choose the next input."""
