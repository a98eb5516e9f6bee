"""What all plug-ins share: registries, loading, identity, deadlines and the checker."""
