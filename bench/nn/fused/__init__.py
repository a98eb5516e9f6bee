"""Attention kernels that store no S × S tensor. They are tested against plain PyTorch."""
