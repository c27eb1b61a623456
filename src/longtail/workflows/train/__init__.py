"""`longtail train`: a node classifier from files. `run.train` is the whole of it."""
