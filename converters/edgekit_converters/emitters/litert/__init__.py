"""Writing a ``.tflite`` file directly, without PyTorch or a converter."""
