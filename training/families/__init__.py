"""The steps of a family's life, which the plans put together."""
