"""The Triton kernels. They run on a GPU, or on the CPU under TRITON_INTERPRET=1."""
