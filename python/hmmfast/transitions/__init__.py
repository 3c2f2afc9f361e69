"""The kinds of hidden chain, one to a module."""
