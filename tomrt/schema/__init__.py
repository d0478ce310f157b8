"""What a task is made of: its columns, targets and likelihoods, and the network that runs it."""
