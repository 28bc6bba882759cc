"""Our graphs and decoders as PyTorch modules, for the toolchains that start from one."""
