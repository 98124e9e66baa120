"""Learns a hybrid automaton from traces, and searches it for the next input to simulate."""

from surrogates.structure import Structure

__all__ = ["Structure"]
