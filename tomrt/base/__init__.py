"""Errors, limits, safe writes and text for a terminal. It imports nothing else of ours."""
