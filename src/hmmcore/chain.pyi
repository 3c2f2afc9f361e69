from hmmcore._types import Floats

class Chain:
    n_states: int
    transition: Floats
    initial: Floats
    def __init__(self, transition: Floats, initial: Floats) -> None: ...
