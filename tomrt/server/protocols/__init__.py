"""From request bodies to cells, and from answers to replies."""
