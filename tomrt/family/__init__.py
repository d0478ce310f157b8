"""Families: related tasks that share one network, and differ by a context vector each."""
