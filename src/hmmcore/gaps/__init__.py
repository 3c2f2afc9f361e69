"""Switching autoregressions near their missing values, where a density depends on the states of earlier steps."""

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))
