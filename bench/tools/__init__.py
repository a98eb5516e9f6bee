"""What the commands do beyond training, each with its own tables and pictures."""
