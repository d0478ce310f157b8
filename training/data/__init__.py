"""From users' tables to schemas and arrays, with no PyTorch."""
