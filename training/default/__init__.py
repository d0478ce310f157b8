"""The default trainer: it distils teachers into the narrowest network that keeps their skill."""
