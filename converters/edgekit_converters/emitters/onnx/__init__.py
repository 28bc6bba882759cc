"""Writing decoders as ONNX graphs."""
