"""The Ascend C back end: C++ kernels that CANN compiles at run time, and their launchers."""
