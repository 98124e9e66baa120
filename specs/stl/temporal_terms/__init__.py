"""Terms that read other samples or a condition: aggregates, shifts, latches and their like."""
