"""What is running."""

from typing import NamedTuple

from hmmcore.base.isa import INSTRUCTION_SET
from hmmcore.base.threads import default_workers
from hmmfast._version import __version__


class Info(NamedTuple):
    version: str
    instruction_set: str
    """"baseline" (SSE2, or NEON on Arm), "avx2" or "avx512"."""
    workers: int
    """The threads that a large call uses by default."""


def info() -> Info:
    """The version, the instruction set chosen at import, and the default number of threads."""
    return Info(__version__, INSTRUCTION_SET, default_workers())
