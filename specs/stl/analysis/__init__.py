"""What a trace says about a requirement beyond its verdict: vacuity and margins."""
