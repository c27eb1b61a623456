"""Our operators in plain torch operations, which export as standard ONNX operators."""
