"""Filling the kernel cache for a saved model, by making up requests of every form."""
