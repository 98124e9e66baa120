"""Recovers a plant's block diagram from the internal variables that its FMU exposes."""
