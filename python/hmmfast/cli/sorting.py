"""--sort: a table's rows by sequence and time, through DuckDB, which sorts on disk what does not fit in memory.

DuckDB sees only columns that are named here, so no name or value of the user's reaches its query.
"""

import errno
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hmmfast._util.info import info
from hmmfast.cli.arrow import to_arrow, to_numpy
from hmmfast.cli.batches import BATCH_VALUES, Arrow
from hmmfast.cli.grouping import Sequences, Steps
from hmmfast.cli.spool import Spool

_MEMORY_MB = 320
_MOST_THREADS = 2  # each needs its own share of that memory

Timed = tuple[Steps, NDArray[Any]]
"""Steps and their times, which have a row for each way of reading them."""


def by_time(table: Iterable[Timed], sequences: Sequences, only_reading: Callable[[], int]) -> Iterator[Steps]:
    """Sequences come in the order of their keys, and rows with equal times in the order of the file."""
    with Spool[Timed]() as parts:
        time_type = np.dtype(np.int64)
        for steps, times in table:
            parts.append((steps, times), steps.nbytes + times.nbytes)
            time_type = np.result_type(time_type, times)
        if len(parts) == 0:
            return
        reading = only_reading()
        example, _ = parts[0]
        ranks = sequences.ranks()
        numbers = ranks.argsort().astype(np.int32)

        def batches() -> Iterator[pa.RecordBatch]:
            n_rows = 0
            for steps, times in parts:
                order = {
                    "rank": ranks[steps.sequences].astype(np.int32),
                    "moment": times[reading].astype(time_type, copy=False),
                    "position": np.arange(n_rows, n_rows + len(steps.sequences)),
                }
                yield pa.record_batch({name: to_arrow(keys) for name, keys in order.items()} | _packed(steps))
                n_rows += len(steps.sequences)

        source = batches()
        first = next(source)
        stream = pa.RecordBatchReader.from_batches(first.schema, chain([first], source))
        with _database() as database:
            # Given the reader itself, DuckDB would read far ahead of its sort.
            capsule = stream.__arrow_c_stream__()  # type: ignore[no-untyped-call]
            rows = database.from_arrow(capsule).order("rank, moment, position")
            kept = [name for name in first.schema.names if name not in ("moment", "position")]
            for batch in rows.select(*kept).to_arrow_reader(BATCH_VALUES // len(kept) + 1):
                yield _unpacked(batch, numbers, example)


@contextmanager
def _database() -> Iterator[duckdb.DuckDBPyConnection]:
    with tempfile.TemporaryDirectory() as folder:
        threads = min(info().workers, _MOST_THREADS)
        memory = f"{_MEMORY_MB}MB"
        try:
            with duckdb.connect(
                config={"memory_limit": memory, "temp_directory": folder, "threads": threads}
            ) as database:
                database.execute("SET enable_progress_bar = false")
                yield database
        except (duckdb.Error, OSError) as error:
            # Arrow's reader passes on DuckDB's errors as an OSError with their text.
            if "interrupt" in str(error).lower():
                raise KeyboardInterrupt from None
            if "Out of Memory" in str(error) and "max_temp_directory_size" not in str(error):
                raise MemoryError from None
            cause = str(error).partition("\n")[0]
            raise OSError(errno.ENOSPC, f"cannot sort: {cause} (TMPDIR names another folder)", folder) from None


def _packed(steps: Steps) -> dict[str, Arrow]:
    """As flat columns, of types that DuckDB hands back unchanged."""
    values = steps.values.reshape(len(steps.sequences), -1).astype(np.float64, copy=False)
    columns = {f"value_{d}": to_arrow(column) for d, column in enumerate(values.T)}
    if steps.spans is not None:
        columns |= {f"span_{d}": to_arrow(column) for d, column in enumerate(steps.spans.T)}
    if steps.labels is not None:
        kind = steps.labels.type
        if pa.types.is_temporal(kind):
            columns["label"] = steps.labels.view(pa.int64() if kind.bit_width == 64 else pa.int32())
        else:
            columns["label"] = steps.labels.cast(pa.string()) if pa.types.is_decimal(kind) else steps.labels
    return columns


def _unpacked(batch: pa.RecordBatch, numbers: NDArray[np.int32], example: Steps) -> Steps:
    """`numbers` has the sequence of each rank, and `example` shows the shapes and types."""

    def stacked(prefix: str, dtype: type) -> NDArray[Any]:
        return np.column_stack([to_numpy(batch[name], dtype) for name in batch.schema.names if name.startswith(prefix)])

    labels = None
    if example.labels is not None:
        kind = example.labels.type
        labels = batch["label"].view(kind) if pa.types.is_temporal(kind) else batch["label"].cast(kind)
    return Steps(
        sequences=numbers[to_numpy(batch["rank"], np.int32)],
        values=stacked("value", np.float64).reshape(-1, *example.values.shape[1:]),
        labels=labels,
        spans=None if example.spans is None else stacked("span", np.int64),
    )
