"""What training reports and returns: validation scores, the summary and the trained model."""
