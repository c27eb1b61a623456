"""How a workflow tells its caller how far it has come."""

from longtail.io.progress import Report, silent

__all__ = ["Report", "silent"]
