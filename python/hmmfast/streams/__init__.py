"""Inference on data that arrives in chunks."""
