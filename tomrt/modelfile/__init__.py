"""The model file: what it holds, and how it is read, changed and written. See docs/format.md."""
