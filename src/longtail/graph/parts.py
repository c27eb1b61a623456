"""Graphs pickled by release 1 name this class."""


class Parts:
    """Unpickling fills it with attributes, which `Graph._of` reads."""
