"""The CPU, through Numba."""
