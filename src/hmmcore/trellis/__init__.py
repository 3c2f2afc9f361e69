"""Log-weights of any size, with scores that come from elsewhere: the kernels behind Trellis and align."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
