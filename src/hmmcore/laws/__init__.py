"""Laws of one number, from which emissions/elementwise.pyx makes families."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
