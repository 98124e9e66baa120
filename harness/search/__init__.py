"""The falsification loop, its baseline strategies and the reuse of records."""
