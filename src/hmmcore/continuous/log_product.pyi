from hmmcore.base.types import Floats

PADDING: int

def log_product(matrix: Floats, vector: Floats, out: Floats) -> None: ...
