"""Learns vector fields as networks."""
