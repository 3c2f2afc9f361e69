"""How a recursion is run: its frame, the plans that cut sequences into pieces, their seams, and the scheduler."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
