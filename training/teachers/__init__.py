"""Slow, accurate predictors, and the soft labels that a network learns from them."""
