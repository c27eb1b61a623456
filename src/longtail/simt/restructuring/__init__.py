"""The passes behind `structures`."""
