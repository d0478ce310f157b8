"""The HTTP and gRPC server behind `tomrt serve`. docs/serving.md describes its routes and
limits.
"""
