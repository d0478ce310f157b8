"""The work behind each command, from its files to its output. `tomrt.cli` only parses the flags."""
