"""Graphs and their operators on NVIDIA GPUs and Ascend NPUs."""
