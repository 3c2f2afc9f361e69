"""What only the drop-in backend for other packages needs."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
