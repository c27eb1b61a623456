"""NVIDIA GPUs and Ascend NPUs, through Triton."""
