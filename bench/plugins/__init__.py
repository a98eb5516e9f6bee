"""What every kind of plug-in shares: registries, loading, identity a deadline, and the checker."""
