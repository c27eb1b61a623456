"""From a function's Python syntax to its typed tree."""
