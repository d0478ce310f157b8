"""Reproductions of both papers. docs/papers.md holds the results."""
