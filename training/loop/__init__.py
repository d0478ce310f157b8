"""What every way to train shares: batches, losses, the optimiser and its schedules."""
