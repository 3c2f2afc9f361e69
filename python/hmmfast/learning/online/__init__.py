"""Recursive estimation: the methods that learn in one pass, and what starts and restarts them."""
