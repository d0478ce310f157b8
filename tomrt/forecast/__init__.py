"""Forecasting at run time: frequencies, each series' recent history, learning and planning."""
