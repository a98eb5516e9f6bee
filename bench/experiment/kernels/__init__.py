"""Throughput tables. `runner` starts pytest-benchmark on `suite`, which times the `cases`."""
