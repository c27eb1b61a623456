"""Operator registration and autograd. Imported when a tensor first arrives."""
