"""One file for each way to train."""
