"""Hashing on NVIDIA GPUs and Ascend NPUs."""
