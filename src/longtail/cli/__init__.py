"""The command line: one module per command, with no logic of its own."""

import os

from longtail._limits import cpu_quota, usable_cores

# torch, Arrow and BLAS ignore a container's quota. They read this as they load, so it comes first.
if usable_cores() == cpu_quota():
    os.environ.setdefault("OMP_NUM_THREADS", str(cpu_quota()))
