"""`kernels`: tables of throughput.

`cases` builds what is timed, `suite` times it with pytest-benchmark, and `measure` runs `suite`.
"""
