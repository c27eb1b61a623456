"""Each layer's algebra, once, over the operators. torch's layers and saved models both call it."""
