"""ONNX graphs for folded tasks, and the builder that export also uses."""
