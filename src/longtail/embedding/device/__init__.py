"""Lookups and row updates on NVIDIA GPUs and Ascend NPUs."""
