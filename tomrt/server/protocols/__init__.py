"""The server's wire formats: each parses a request's body into cells, and encodes the
predictions.
"""
