"""Train a forecaster: windows as examples, and the history and row networks that learn them."""
