"""From rows to predictions, on any backend."""
