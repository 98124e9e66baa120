"""The simulation loops, compiled by numba. Only worker processes import them."""
