"""Reading files in the many forms in which people save them into checked columns of events."""
