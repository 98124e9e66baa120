"""Simulates, stores, counts and confirms."""
