"""Related tasks: accuracy, joining and scale."""
