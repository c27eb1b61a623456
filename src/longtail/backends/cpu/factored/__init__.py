"""Factored segments: finding the partial sums that many rows share, and reducing with them."""

from longtail.backends.cpu.factored.launch import pays, reduce, shared_sums

__all__ = ["pays", "reduce", "shared_sums"]
