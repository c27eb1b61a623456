"""PyTorch: its tensors as buffers and back, its autograd, and its compiler."""
