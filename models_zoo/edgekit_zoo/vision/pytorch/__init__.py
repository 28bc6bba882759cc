"""Sources in PyTorch: timm, torchvision, transformers, modules and ``.pt2`` files."""
