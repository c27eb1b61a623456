"""Each graph layer as a sequence of operators, shared by torch, PyG, MindSpore and saved models.

A *root* is a destination node's own row of features, as opposed to its neighbours' rows. `kit` is
a `Toolkit`: the few dense operations that a layer needs of the library that holds its arrays.
"""
