"""The kernels: arrays in, arrays out. They import nothing else of tomrt."""
