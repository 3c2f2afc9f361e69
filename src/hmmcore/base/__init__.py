"""What every kernel stands on: the vector type, lanes, wide numbers, buffers and threads."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
