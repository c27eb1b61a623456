"""Graphs pickled by release 1 name this class."""


class Segments:
    """Unpickling fills it with attributes, which `Graph._of` reads."""
