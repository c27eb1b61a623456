"""The hash functions themselves, as helpers for kernels.

Values are uint64 throughout, constants too: Numba turns a mix of signed and unsigned integers into
a signed one. Text is a pointer to bytes and a length, and nothing outside it is read.
"""
