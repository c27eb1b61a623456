"""A routine as the text that a saved program carries, and back."""
