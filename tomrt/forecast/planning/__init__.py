"""A planner's questions: the next periods, their totals and reasons, and backtests."""
