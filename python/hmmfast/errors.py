"""The one exception that hmmfast adds."""


class ImpossibleSequenceError(ValueError):
    """The data has probability zero: no path explains sequence number `sequence` up to and including `index`."""

    def __init__(self, sequence: int, index: int) -> None:
        super().__init__(sequence, index)
        self.sequence = sequence
        self.index = index

    def __str__(self) -> str:
        return (
            f"y is impossible under this model from index {self.index} of sequence {self.sequence}: "
            "no state that can be reached there can emit that observation"
        )
