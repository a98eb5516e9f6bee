"""A trained model that stands alone: its folder, its requests, and its other forms."""
