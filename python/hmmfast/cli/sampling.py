"""sample: one sequence drawn from a saved model, at the inputs of a table if it takes any."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hmmfast as hf
from hmmfast._data.inputs import Key
from hmmfast.cli.commands import for_each, inputs_of, load_model, refuse_overwriting
from hmmfast.cli.covariates import split
from hmmfast.cli.decoding import on_codes
from hmmfast.cli.values import alphabets_of
from hmmfast.cli.writers import ArrayWriter, Columns, Names, format_of, output_file, table_writer


def sample(options: Namespace) -> int:
    model = load_model(options.model)
    form = options.format or format_of(options.output)
    if form == "bed":
        raise ValueError("BED holds segments only: use .csv, .tsv, .parquet or .npy for a sample")
    refuse_overwriting(options)
    keys, inputs = _read_inputs(options, model)
    symbols = {position: own.labels for position, own in alphabets_of(model).items()}
    n_columns = model.core.reader.n_columns
    if form == "npy" and n_columns > 1 and any(own.are_text for own in alphabets_of(model).values()):
        raise ValueError("a .npy cannot hold labels beside other columns: use .csv, .tsv or .parquet")
    names = model.columns or ([f"value_{d}" for d in range(n_columns)] if n_columns > 1 else ["value"])
    rng = np.random.default_rng(options.seed)
    if keys:
        draws: Any = [on_codes(model).sample(len(inputs), rng, inputs=split(inputs, keys)[1])]
    else:
        draws = _draws(on_codes(model), options.n, rng)
    with output_file(options.output) as file, ExitStack() as stack:
        array = None
        writer = stack.enter_context(table_writer(file, form))
        for observations, states in draws:
            columns: list[Any] = list(observations.reshape(len(states), -1).T)
            for position, labels in symbols.items():
                codes = columns[position].astype(np.int64)
                columns[position] = np.array(labels)[codes] if form == "npy" else Names(list(map(str, labels)), codes)
            if form == "npy":
                rows = np.column_stack(columns).reshape(observations.shape) if symbols else observations
                array = array or ArrayWriter(file, rows.dtype)
                array.write(rows)
                continue
            table: Columns = dict(zip(names, columns, strict=True))
            table |= {key if isinstance(key, str) else f"input_{key}": inputs[:, k] for k, key in enumerate(keys)}
            writer.write(
                table | ({"true_state" if "state" in table else "state": states} if options.with_states else {})
            )
        if array is not None:
            array.finish()
    return 0


def _read_inputs(options: Namespace, model: hf.HMM) -> tuple[Sequence[Key], NDArray[Any]]:
    """The model's keys, and a column for each."""
    if not model.core.reader.inputs.keys:
        if options.data or options.inputs:
            raise ValueError("the model takes no inputs, so it has no use for a table: give only -n")
        if options.n is None:
            raise ValueError("say with -n how many steps to draw")
        return (), np.empty((0, 0))
    if len(options.data) != 1:
        raise ValueError("the model depends on inputs: after the model, name one table that has them for each step")
    inputs = inputs_of(options, model, has_observations=False)
    if len(inputs.paths) > 1:
        raise ValueError("a sample is one sequence, so its inputs must be in one table")
    parts: list[NDArray[Any]] = []
    for_each(inputs.paths, lambda path: parts.extend(batch.values for batch in inputs.batches(path)))
    values = np.concatenate(parts).reshape(-1, len(inputs.keys))
    if len(values) < (options.n or 0):
        raise ValueError(f"-n is {options.n:,}, but the table has inputs for only {len(values):,} steps")
    return inputs.keys, values[: options.n]


def _draws(model: hf.HMM, n: int, rng: np.random.Generator) -> Iterator[Any]:
    """In parts that each go on from the last state of the one before, where the model lets them."""
    emission = model.emission
    n_lags = model.core.n_lags if isinstance(emission, hf.Autoregressive) else 0
    can_go_on = model.core.reader.inputs.n_columns == n_lags and model.core.stays is None
    size = (1 << 20) // model.core.reader.n_columns + 1 if can_go_on else n
    last = None
    for first in range(0, n, size):
        drawn = model.sample(min(size, n - first), rng)
        if last is not None and isinstance(emission, hf.Autoregressive):
            drawn = drawn._replace(observations=emission.sample(drawn.states, rng, last))
        last = drawn.observations[-n_lags:] if n_lags else None
        yield drawn
        if can_go_on:
            model = hf.HMM(model.transition, emission, model.transition[drawn.states[-1]])
