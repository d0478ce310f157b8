"""`tomrt demo`, and the simulated tables that it shares with the benchmarks."""
