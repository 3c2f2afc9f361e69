"""Most probable paths in a continuous state: one module a solver."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
