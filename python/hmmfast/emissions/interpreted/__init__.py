"""Families whose densities are computed in Python: users' own classes, and those of scipy.stats."""
