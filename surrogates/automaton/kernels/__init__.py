"""Rollouts, gradients and sensitivities, compiled by numba."""
