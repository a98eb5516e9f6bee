"""What every kind of plug-in shares: registries, loading, identity and a watch on its time."""
