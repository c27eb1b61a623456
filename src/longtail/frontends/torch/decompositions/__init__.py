"""Our operators in plain torch operations, for ONNX and for higher derivatives."""
