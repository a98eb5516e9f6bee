"""`kernels`: throughput tables. `measure` starts pytest-benchmark on `suite`, which times cases."""
