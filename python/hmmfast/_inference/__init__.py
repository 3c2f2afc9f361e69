"""A model as the kernels see it. Everything above reaches a model through `core.Core`."""
