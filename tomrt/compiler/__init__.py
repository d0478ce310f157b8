"""From a network and a schema to the arrays and graphs that backends run."""
