"""The graph operators on the CPU."""
