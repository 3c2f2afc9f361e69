"""The compiled kernels behind hmmfast: arrays in, arrays out."""

from hmmcore.isa import kernel_folder

__path__.append(kernel_folder(__name__))
