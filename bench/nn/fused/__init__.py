"""Attention that stores no S × S tensor. The plain PyTorch form is its reference."""
