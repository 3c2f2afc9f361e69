"""The compiled kernels behind hmmfast: arrays in, arrays out."""

from contextlib import suppress

from hmmcore.base.isa import kernel_folder

__path__.append(kernel_folder(__name__))

# threadpoolctl limits only the libraries that it knew of when the limit was set, so this cannot wait for a first call.
with suppress(ImportError):
    from hmmcore.base import thread_limits  # noqa: F401
