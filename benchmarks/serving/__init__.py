"""`tomrt serve` under wrk, which must be installed."""
