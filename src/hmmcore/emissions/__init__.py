"""Emission kernels, one module a family: log-densities, statistics and scores for a block of observations."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
