"""Models that learn from each new period."""
