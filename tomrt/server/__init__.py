"""The HTTP server behind `tomrt serve`. docs/serving.md describes its routes and limits."""
