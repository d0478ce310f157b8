"""Change a trained model with no PyTorch, and with its shared weights as they are."""
