"""Let Cython's bounds checks accept the address of a view's end, as C does. setup.py runs this in a checked build.

Kernels pass `&view[start]` with a count that may be zero. Reading or writing `view[size]` is still refused, and so is
any address beyond it.
"""

from Cython.Compiler.ExprNodes import AmpersandNode, MemoryViewIndexNode
from Cython.Compiler.MemoryView import MemoryViewSliceBufferEntry


def generate_address(address: AmpersandNode, code: object) -> None:
    element = address.operand

    def one_longer() -> MemoryViewSliceBufferEntry:
        view = MemoryViewIndexNode.buffer_entry(element)
        sizes = [f"({size} + 1)" for size in view.get_buf_shapevars()]
        view.get_buf_shapevars = lambda: sizes
        return view

    if isinstance(element, MemoryViewIndexNode):
        element.buffer_entry = one_longer
    super(AmpersandNode, address).generate_evaluation_code(code)


AmpersandNode.generate_evaluation_code = generate_address
