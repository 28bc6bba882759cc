"""``Ops`` in NumPy: the float reference that calibration watches and verification compares with."""
