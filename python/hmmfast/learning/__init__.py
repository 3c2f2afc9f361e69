"""Estimation of a model's parameters."""
