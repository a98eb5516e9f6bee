"""The encoding contract, attention and the backbone."""
