"""Encodings, attention, rotation and the kernels. This package needs only torch and NumPy."""
