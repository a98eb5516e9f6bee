"""Proving plug-ins sound before they are measured."""
