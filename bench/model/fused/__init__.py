"""Layers as single passes over memory. Each has a plain PyTorch form, which is its reference."""
