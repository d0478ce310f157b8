"""A loaded model and its tasks, which `tomrt.load` returns."""
