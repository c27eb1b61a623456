"""Routines as CUDA C, Ascend C and host C."""
