"""Training one model: the trainer, one job from its spec to its record, and its checks."""
