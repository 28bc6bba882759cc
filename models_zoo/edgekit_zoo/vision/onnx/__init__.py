"""Sources that are ONNX files already."""
