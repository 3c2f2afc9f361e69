"""Semi-Markov chains: a stay lasts a minimum of m steps, and then an *extra* d that has a law of its own."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
