"""Recursions that stop after a chunk of a sequence, and can be taken up again."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
