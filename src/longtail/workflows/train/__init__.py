"""`longtail train`: the machinery of every task, and the tasks that learn nodes' labels.

A task brings a `Task`, `Batches`, a `Learner` and `Curves`; `loop.fit` runs them. `run.train` is
the whole of the tasks on nodes.
"""
