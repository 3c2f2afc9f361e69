"""Estimation: the steps of batch EM, and the methods that learn in one pass."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
