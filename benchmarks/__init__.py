"""Speed against peers and against the hardware's limits. Run with `make bench`."""
