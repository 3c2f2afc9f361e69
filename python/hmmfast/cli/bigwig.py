"""bigWig files, as the rows of a bedGraph."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa

from hmmfast._util.checks import Integers
from hmmfast.cli.arrow import to_arrow
from hmmfast.cli.batches import BATCH_VALUES, Rows
from hmmfast.cli.columns import Preview, Request, choose
from hmmfast.cli.notation import Notation
from hmmfast.cli.report import InputError, require_extra

_RECORD = np.dtype([("start", np.int64), ("end", np.int64), ("value", np.float64)])


class BigWig:
    as_text = False

    def __init__(self, file: IO[bytes], request: Request) -> None:
        require_extra("reading bigWig", "bigwig", ["pybigtools"])
        self._file = file
        self.notation = Notation(".", "\t")
        self.choice = choose(Preview(None, [True, False, False, False], lambda _: np.empty(0), is_bed=True), request)

    def rows(self) -> Iterator[Rows]:
        import pybigtools

        try:
            track = pybigtools.open(self._file)
            for name in track.chroms():
                records = track.records(name)
                while len(part := np.fromiter(islice(records, BATCH_VALUES // 4), _RECORD)):
                    fields = [to_arrow(part[field]) for field in ("start", "end", "value")]
                    columns = dict(enumerate([pa.repeat(name, len(part)), *fields]))
                    yield self.choice.rows(columns, partial(_place, name, part["start"]))
        except BaseException as error:
            # Some damage ends in a panic of Rust's, whose class cannot be imported.
            if not isinstance(error, pybigtools.BBIReadError) and type(error).__name__ != "PanicException":
                raise
            raise InputError(f"it is damaged or cut short ({error})") from None


def _place(chromosome: str, starts: Integers, row: int) -> str:
    return f"{chromosome}:{starts[row]}"
