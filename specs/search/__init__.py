"""What the search on the FMU and the search on an automaton share."""
