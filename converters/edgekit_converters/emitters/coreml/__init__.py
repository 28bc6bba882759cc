"""Writing Core ML programs, with the builder of ``coremltools``."""
