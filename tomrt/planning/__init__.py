"""A planner's jobs on a forecaster: the next periods, their totals and reasons, and backtests."""
