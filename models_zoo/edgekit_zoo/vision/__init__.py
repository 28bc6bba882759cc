"""Sources that become one ONNX graph: timm, torchvision, transformers, modules and files."""
