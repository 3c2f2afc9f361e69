from hmmcore.base.types import Floats, Integers

MAX_STATES: int

def decode_symbols(
    log_transition: Floats, log_initial: Floats, log_table: Floats, symbols: Integers, workers: int, states: Integers
) -> float: ...
