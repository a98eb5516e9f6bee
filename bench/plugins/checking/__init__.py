"""The checks that a plug-in must pass before it is measured."""
