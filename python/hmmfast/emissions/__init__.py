"""The emission families, one to a module."""
