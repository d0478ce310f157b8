"""How accurate the default recipe is, beside a tuned-by-default model per table."""
