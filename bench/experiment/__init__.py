"""Settings, training, run records, executors, tuning and kernel timings."""
