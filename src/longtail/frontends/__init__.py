"""How each framework's tensors come in and go out, and how its autograd learns of a call."""
