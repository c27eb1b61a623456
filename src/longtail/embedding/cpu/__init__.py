"""The embedding kernels for the CPU."""
