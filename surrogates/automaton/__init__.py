"""The hybrid automaton and its rollouts."""
