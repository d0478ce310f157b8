"""From the caller's values to cells: numbers, label codes and NaN."""
