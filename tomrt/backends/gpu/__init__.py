"""What the Triton backends need around their kernels."""
