"""Encodings, attention, rotation and the kernels. It needs only torch and NumPy."""
