"""What is stored: settings, set-ups, results and requests, and their file format."""
