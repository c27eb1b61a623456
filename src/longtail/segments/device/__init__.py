"""Gathering and reducing on NVIDIA GPUs and Ascend NPUs."""
