"""The hidden chain: its matrix in the forms that the recursions read, and one step of it."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
