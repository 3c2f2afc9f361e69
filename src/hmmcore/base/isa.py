"""Choose one compiled copy of the kernels, once, at import."""

import os

from hmmcore.base.cpu import instruction_sets

_ROOT = os.path.dirname(os.path.dirname(__file__))

AVAILABLE = [name for name in instruction_sets() if os.path.isdir(os.path.join(_ROOT, f"_{name}"))]
INSTRUCTION_SET = os.environ.get("HMMFAST_ISA", "").strip().lower() or AVAILABLE[-1]
if INSTRUCTION_SET not in AVAILABLE:
    raise ValueError(f"HMMFAST_ISA is {INSTRUCTION_SET!r}, but this machine can run only: {', '.join(AVAILABLE)}")


def kernel_folder(package: str) -> str:
    """The folder to add to a package's `__path__` so that its modules load in the chosen instruction set."""
    return os.path.join(_ROOT, f"_{INSTRUCTION_SET}", *package.split(".")[1:])
