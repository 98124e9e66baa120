"""Tools beside the search: checking and importing logs, mining and simplification."""
