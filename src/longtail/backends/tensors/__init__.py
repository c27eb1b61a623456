"""What the back ends of GPUs and NPUs share: their buffers are torch's tensors."""
