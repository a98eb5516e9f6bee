"""From a file to windows of events: reading, cleaning, caching and splitting."""
