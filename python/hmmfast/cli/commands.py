"""segment, fit, decode and info. Each returns the exit status."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from textwrap import indent
from typing import Any

import numpy as np

import hmmfast as hf
from hmmfast.cli.columns import Request
from hmmfast.cli.decoding import on_codes
from hmmfast.cli.form import Form
from hmmfast.cli.inputs import Inputs
from hmmfast.cli.report import InputError, display_name, progress, say
from hmmfast.cli.results import Results
from hmmfast.cli.training import Training
from hmmfast.cli.values import shares_of
from hmmfast.cli.writers import format_of, output_file
from hmmfast.emissions.family import Family
from hmmfast.storage import Storable, dumps, fields_of


def load_model(path: str) -> hf.HMM:
    """A checkpoint stands for its model."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if b"{" not in file.read(64):
                raise ValueError(f"{path} is not a model; the model comes first, as fit or learn wrote it")
    loaded = hf.load(path)
    model = getattr(loaded, "model", loaded)
    if not isinstance(model, hf.HMM):
        raise ValueError(f"{path} holds a {type(loaded).__name__}, not a hidden Markov model")
    return model


def inputs_of(options: Namespace, model: hf.HMM | None, has_observations: bool = True) -> Inputs:
    """Without a model, for the one that the options ask for."""
    request = Request(
        **{f.name: value for f in fields(Request) if (value := getattr(options, f.name, None)) is not None}
    )
    if options.command in ("decode", "segment"):
        request.result_format = options.format or format_of(options.output)
    if not has_observations:
        request.n_columns = 0
    inputs = Inputs(options.data, request, Form.of(options) if model is None else model)
    refuse_overwriting(options, inputs.files)
    return inputs


def refuse_overwriting(options: Namespace, files: Callable[[], list[str]] = list) -> None:
    written = [getattr(options, name, None) for name in ("output", "posteriors", "plot", "checkpoint", "save_model")]
    targets = [os.path.realpath(path) for path in written if path not in (None, "-", os.devnull)]
    if len(set(targets)) < len(targets) or written[1:].count("-") > (written[0] not in (None, "-")):
        raise ValueError("two outputs go to the same place")
    for target in filter(os.path.isfile, targets):
        for path in filter(os.path.isfile, [*files(), getattr(options, "model", "")]):
            if os.path.samefile(path, target):
                raise ValueError(f"{display_name(path)} is both an input and an output, and would be overwritten")


@contextmanager
def counted(inputs: Inputs, title: str) -> Iterator[None]:
    with progress(title, inputs.size if sys.stderr.isatty() else None, "B") as inputs.count:
        yield


def for_each(paths: list[str], action: Callable[[str], Any]) -> list[str]:
    """Reports each input that is at fault, and returns the others. Raises if there are none."""
    sound = []
    for path in paths:
        try:
            action(path)
            sound.append(path)
        except InputError as error:
            if len(paths) == 1:
                raise ValueError(error.about(display_name(path))) from None
            say(f"error: {error.about(display_name(path))}")
    if not sound:
        raise ValueError(f"none of the {len(paths):,} inputs could be used")
    return sound


def _status(sound: list[str], paths: list[str], results: Results) -> int:
    if results.n_impossible:
        say(f"error: {results.n_impossible:,} sequence(s) are impossible under the model, and were not decoded")
    if len(sound) < len(paths):
        say(f"error: {len(paths) - len(sound):,} of {len(paths):,} inputs failed, and are left out of the results")
    return int(len(sound) < len(paths) or results.n_impossible > 0)


def decode(options: Namespace) -> int:
    model = load_model(options.model)
    inputs = inputs_of(options, model)
    coded = on_codes(model)
    with ExitStack() as stack:
        results = Results(options, inputs, stack)
        with counted(inputs, "decode"):
            sound = for_each(inputs.paths, lambda path: results.add(coded, path, inputs.batches(path)))
    return _status(sound, inputs.paths, results)


def segment(options: Namespace) -> int:
    inputs = inputs_of(options, None)
    with ExitStack() as stack:
        model_file = options.save_model and stack.enter_context(output_file(options.save_model))
        results = Results(options, inputs, stack)
        training = stack.enter_context(Training(inputs))
        with counted(inputs, "read"):
            sound = for_each(inputs.paths, training.add)
        model = training.fit(options)
        if model_file:
            model_file.write(dumps(model))
            model_file.flush()
        coded = on_codes(model)
        sound = for_each(sound, lambda path: results.add(coded, path, training.batches(path)))
    return _status(sound, inputs.paths, results)


def fit(options: Namespace) -> int:
    inputs = inputs_of(options, None)
    with output_file(options.output) as file, Training(inputs) as training:
        with counted(inputs, "read"):
            sound = for_each(inputs.paths, training.add)
        if len(sound) < len(inputs.paths):
            raise ValueError("no model was fitted, since it would not be the model of all the inputs")
        file.write(dumps(training.fit(options)))
    return 0


def info(options: Namespace) -> int:
    if options.model is None:
        print("\n".join(f"{name.replace('_', ' ')}: {value}" for name, value in hf.info()._asdict().items()))
        return 0
    model = load_model(options.model)
    print(f"{type(model.emission).__name__} HMM, {model.n_states} states")
    for name, value in fields_of(model).items():
        if name != "emission":
            _show(name, value, "")
    shares = shares_of(model)
    for family, columns in shares:
        assert isinstance(family, Family)
        if len(shares) == 1:
            _show_fields(family.as_emission(), "")
        else:
            names = model.columns or [f"column {d + 1}" for d in range(columns.stop)]
            _show(", ".join(names[columns]), family.as_emission(), "")
    return 0


def _show(name: str, value: object, margin: str) -> None:
    if isinstance(value, Storable):
        print(f"{margin}{name}: {type(value).__name__}")
        _show_fields(value, margin + "  ")
    elif isinstance(value, np.ndarray):
        print(indent(f"{name}:\n{np.array2string(value, precision=6)}", margin))
    elif value is not None:
        print(f"{margin}{name}: {value}")


def _show_fields(owner: Any, margin: str) -> None:
    for name, value in fields_of(owner).items():
        _show(name, value, margin)
