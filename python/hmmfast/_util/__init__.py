"""Helpers that know nothing of observations: checks on arguments, arrays, and the table of a model's numbers."""
