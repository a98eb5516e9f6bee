"""From a file as people save it to checked columns of events."""
