"""The admissible inputs of a problem."""
