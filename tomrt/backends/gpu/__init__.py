"""The Triton backends, and the driver calls and copies that they need around their kernels."""
