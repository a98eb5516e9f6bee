"""Statistics, conformance checks and the time audit."""
