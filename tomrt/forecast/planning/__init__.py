"""What a planner asks of a forecaster: the next periods, their totals and reasons, and backtests."""
