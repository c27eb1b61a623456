"""`top_k`: `screen` rules most pairs out, `scores` scores the rest, `heaps` keeps the best."""
