"""One call of `fit` or `add`: its seed, device, time limit and checkpoints."""
