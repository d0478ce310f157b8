"""What a task over time keeps of each series, and how a row's features are read from that."""
