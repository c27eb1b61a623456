"""Factored segments: finding the partial sums that many rows share, and reducing with them."""

from longtail.backends.cpu.factored.launch import pays, reduce, reduced, shared_sums

__all__ = ["pays", "reduce", "reduced", "shared_sums"]
