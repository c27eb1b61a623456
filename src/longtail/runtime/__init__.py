"""What every operator stands on: arrays, tiling, threads, compiled kernels and profiling."""

from longtail.runtime.choice import use_backend
from longtail.runtime.profiling import profile
from longtail.runtime.threads import get_num_threads, set_num_threads

__all__ = ["get_num_threads", "profile", "set_num_threads", "use_backend"]
