from hmmcore.continuous.costs import Chain, Floats, Integers

class Paths:
    def __init__(self, chain: Chain, y: Floats, x: Floats, bounds: Integers) -> None: ...
