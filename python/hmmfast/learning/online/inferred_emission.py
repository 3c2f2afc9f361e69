"""The model that a recursive estimator learns with no start given: its columns and its alphabet come from the data."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.alphabet import Alphabet, Label
from hmmfast._data.excerpts import count_observed
from hmmfast._data.inputs import NO_INPUTS
from hmmfast._data.roles import Given
from hmmfast._data.sequences import Sequences, as_chunk, gather
from hmmfast._data.symbols import Symbols, as_symbols, numbers_in, read_codes, scan
from hmmfast.emissions.categorical import Categorical
from hmmfast.emissions.family import Family
from hmmfast.learning.batch.fit import Effort, fit, fit_training
from hmmfast.learning.batch.request import Request, check_family
from hmmfast.learning.batch.result import FitResult
from hmmfast.learning.batch.search import start_table
from hmmfast.learning.batch.training import Training, read_training
from hmmfast.learning.online.warmup import Buffer, without_strays
from hmmfast.model import HMM, model_of
from hmmfast.storage import replaced
from hmmfast.transitions.form import CONSTANT_CHAIN

_ABSURD = 16  # times as far out as the other readings. A batch fit copes with less.


class InferredEmission:
    """What is known of the emission so far. Immutable.

    For one categorical family, unless `symbols` fixes them, labels are numbered in order of arrival, and the alphabet
    grows as they come. A model that has inputs or several families takes its whole form from the first chunk: that is
    its `template`.
    """

    def __init__(
        self,
        request: Request,
        columns: tuple[int, ...] | None = None,
        labels: tuple[Label, ...] = (),
        template: HMM | None = None,
    ) -> None:
        self.request = request
        self.template = template
        self.labels = labels
        self.columns = columns if template is None else (template.core.row_width,)
        """The shape of one of the kernel's rows."""
        self.chain = CONSTANT_CHAIN if template is None else template.core.form
        self.inputs = NO_INPUTS if template is None else template.core.reader.inputs
        self.family = self.symbols = None
        self.options = request.options
        self.is_settled = template is not None
        """Whether `read` can be called."""
        if request.is_simple and template is None:
            self._kind = check_family(request.family, request.symbols)
            self.family = str(self._kind.family_name)
            self.options = request.options_for(self._kind)
            symbols = request.symbols
            self.symbols = symbols if symbols is None or isinstance(symbols, str) else Alphabet(symbols).labels
            self.columns = () if self.family == "categorical" else columns
            has_lags = "order" in self._kind.option_names
            self.is_settled = not has_lags or columns is not None
            if has_lags and columns is not None:
                self.inputs = self.example(0).inputs
        self.grows = self.family == "categorical" and self.symbols is None

    def settled_by(self, chunk: Any, given: Given) -> "InferredEmission":
        """After the first chunk that has a row."""
        data, example, chain, names = read_training(as_chunk(chunk, None), given, self.request, False)
        if len(data.values) == 0:
            return self
        if example.n_lags:
            return InferredEmission(self.request, data.values.shape[1:])
        table = chain.completed(start_table(example.table().reshape(-1, 2), 0), len(example.table()))
        return InferredEmission(self.request, template=model_of(table, example, False, names, chain))

    def read(self, chunk: Any, lengths: ArrayLike | None) -> tuple[Sequences, "InferredEmission"]:
        """The observations of a chunk as numbers, and the form after it."""
        if self.template is not None:
            return self.template.core.reader._replace(inputs=NO_INPUTS, names=None).chunk(chunk, lengths), self
        if self.family != "categorical":
            n_columns = None if self.columns is None else int(np.prod(self.columns))
            n_columns = 1 if self.inputs.n_lags else n_columns
            data = gather(as_chunk(chunk, n_columns), lengths, n_columns)
            if self.columns is not None or len(data.values) == 0:
                return data, self
            return data, InferredEmission(self.request, data.values.shape[1:])
        known = self.labels if self.symbols is None else self.symbols
        alphabet = Alphabet(known) if known else None
        chunk = as_chunk(chunk, 1, alphabet is None or alphabet.is_letters)
        labels = tuple(dict.fromkeys([*known, *self._labels_in(chunk, lengths, alphabet)])) if self.grows else known
        form = self if len(labels) == len(known) else InferredEmission(self.request, (), tuple(labels))
        return read_codes(chunk, lengths, labels or None)[0], form

    def _labels_in(self, chunk: Any, lengths: ArrayLike | None, alphabet: Alphabet | None) -> list[Label]:
        """In order of first appearance."""
        has_text = any(isinstance(label, str) for label in self.labels)
        found = scan(chunk, alphabet).labels
        if found is None:
            return [] if has_text else numbers_in(gather(chunk, lengths, 1), self.labels)
        if self.labels and not has_text and (text := [label for label in found if isinstance(label, str)]):
            raise TypeError(f"y has the label {text[0]!r}, but the observations so far have been numbers")
        return found

    def example(self, n_symbols: int) -> Family:
        """With symbols as numbers. `n_symbols` counts only if the alphabet grows."""
        if self.template is not None:
            return self.template.core.family
        if self._kind is not Categorical:
            has_lags = "order" in self._kind.option_names
            return self._kind.example(() if has_lags else self.columns or (), self.options)
        return Categorical.uniform(max(n_symbols, 1) if self.symbols is None else len(self.symbols))

    def order(self, n_rows: int) -> list[int]:
        """Where each of the emission's rows is, once labels that were numbered on arrival are sorted."""
        labels = list(self.labels[:n_rows])
        return [labels.index(label) for label in as_symbols(labels)] if labels else list(range(n_rows))

    def labelled(self, model: HMM) -> HMM:
        """The model with its symbols named, and sorted if they were not given."""
        if not isinstance(model.emission, Categorical) or not (self.labels or self.symbols):
            return model
        probs = model.emission.probs
        emission = Categorical(probs[:, self.order(probs.shape[1])], self.sorted_symbols(probs.shape[1]))
        return replaced(model, emission=emission)

    def sorted_symbols(self, count: int) -> Symbols:
        """Those that were given, or the first `count` to arrive. The numbers from 0 on need no names."""
        symbols = self.symbols or as_symbols(list(self.labels[:count]))
        return None if self.grows and symbols == list(range(count)) else symbols


def fit_buffer(buffer: Buffer, form: InferredEmission, n_states: int) -> FitResult:
    """`hmmfast.fit` on the warm-up's data. Wild values are left out, unless there is a state to spare for them."""
    if count_observed(buffer.values) == 0:
        raise ValueError("there is no estimate yet, since no observation has been seen")
    whole = buffer.sequences()
    symbols = None
    if form.family == "categorical":
        count = len(form.symbols or form.labels)
        ranks = np.append(np.argsort(form.order(count)), np.nan)
        whole = whole._replace(values=ranks[np.nan_to_num(whole.values, nan=count).astype(np.intp)])
        symbols = range(count)

    def fitted(data: Sequences, n: int) -> FitResult:
        if form.template is not None:
            return fit_training(Training(data, form.example(0), form.chain, None), n, Effort())
        y = form.inputs.observed(data.values)
        return fit(y, n, form.family, lengths=np.diff(data.bounds), symbols=symbols, **form.options._asdict())

    tame = without_strays(whole, form.example(1), _ABSURD)
    result = fitted(tame, n_states)
    if tame is not whole and n_states > 1 and fitted(tame, n_states - 1).bic < result.bic:
        result = max(fitted(whole, n_states), result, key=lambda rival: rival.converged)
    if symbols is not None:
        model = result.model
        emission = Categorical(model.core.family.table().T, form.sorted_symbols(len(symbols)))
        result.model = HMM(model.transition, emission, model.initial)
    return result


def first_new_symbol(codes: NDArray[Any], n_symbols: int) -> int:
    """The first row with a code of n_symbols or more, or the number of rows."""
    is_new = codes.ravel() >= n_symbols
    return int(is_new.argmax()) if is_new.any() else len(codes)


def widened(model: HMM, n_symbols: int, visits: NDArray[np.float64]) -> HMM:
    """A categorical model with more symbols, each as likely in a state as a tenth of one visit."""
    assert isinstance(model.emission, Categorical)
    n_new = n_symbols - model.emission.probs.shape[1]
    probs = np.hstack([model.emission.probs, np.tile(0.1 / np.maximum(visits[:-1, None], n_new), n_new)])
    return replaced(model, emission=Categorical(probs / probs.sum(axis=1, keepdims=True)))
