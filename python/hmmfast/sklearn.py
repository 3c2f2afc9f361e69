"""Hidden Markov models as scikit-learn's estimators."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._data.frames import names_in
from hmmfast._data.symbols import Symbols
from hmmfast._util.checks import Floats
from hmmfast.emissions.categorical import Categorical
from hmmfast.learning.batch.fit import fit
from hmmfast.learning.batch.request import Families, On
from hmmfast.learning.batch.result import FitResult

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, DensityMixin  # type: ignore[import-untyped]
    from sklearn.utils.multiclass import check_classification_targets  # type: ignore[import-untyped]
    from sklearn.utils.validation import (  # type: ignore[import-untyped]
        check_is_fitted,
        check_random_state,
        validate_data,
    )
except ImportError:
    raise ImportError(
        'hmmfast.sklearn needs scikit-learn 1.6 or later: in the source folder of hmmfast, run pip install ".[sklearn]"'
    ) from None

__all__ = ["HMMClassifier", "HMMEstimator"]


class _FittedByHMMFast(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        n_states: int = 2,
        family: Families = None,
        *,
        by: Any = None,
        on: On = None,
        time: str | None = None,
        min_duration: ArrayLike | None = None,
        durations: str | None = None,
        initial: str | None = None,
        prior: float = 0.0,
        shared_variance: bool = False,
        symbols: Symbols = None,
        unknown: str = "error",
        components: int | None = None,
        covariance_type: str | None = None,
        order: int | None = None,
        restarts: int | None = None,
        max_iter: int = 5000,
        tol: float = 1e-7,
        random_state: Any = 0,
        workers: int | None = None,
    ) -> None:
        self.n_states = n_states
        self.family = family
        self.by = by
        self.on = on
        self.time = time
        self.min_duration = min_duration
        self.durations = durations
        self.initial = initial
        self.prior = prior
        self.shared_variance = shared_variance
        self.symbols = symbols
        self.unknown = unknown
        self.components = components
        self.covariance_type = covariance_type
        self.order = order
        self.restarts = restarts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.workers = workers

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fitted(self, y: Any, **changes: Any) -> FitResult:
        options = self.get_params(deep=False) | changes
        seed = options.pop("random_state")
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = check_random_state(seed).randint(2**31 - 1)
        return fit(y, options.pop("n_states"), rng=seed, progress=False, **options)

    def _table(self, X: Any, is_fitting: bool) -> Any:
        """A frame with named columns goes to the model as it is, since they may hold labels, inputs or sequences."""
        if names_in(X) is not None:
            return validate_data(self, X, reset=is_fitting, skip_check_array=True)
        may_hold_labels = self.family == "categorical" or isinstance(self.family, dict) or self.symbols is not None
        dtype = None if may_hold_labels else "numeric"
        return validate_data(self, X, reset=is_fitting, dtype=dtype, ensure_all_finite="allow-nan")


class HMMEstimator(DensityMixin, _FittedByHMMFast):  # type: ignore[misc]
    """One model of the rows of X, which are steps in time. NaN is missing.

    Parameters
    ----------
    n_states : int
    by : str or list of str, optional
        The columns that part a frame into sequences. For an array, each method takes `lengths`.
    random_state
        The seed of the search.
    family, on, time
        These and the other options are as for `hmmfast.fit`. Inputs are columns of a frame.

    Attributes
    ----------
    result_ : FitResult
    model_ : HMM
    n_iter_ : int
        The passes of the last climb.
    """

    def fit(self, X: Any, y: object = None, lengths: ArrayLike | None = None) -> Self:
        """`y` is ignored."""
        self.result_ = self._fitted(self._table(X, True), lengths=lengths)
        self.model_ = self.result_.model
        self.n_iter_ = len(self.result_.history)
        return self

    def _inferred(self, method: str, X: Any, lengths: ArrayLike | None) -> Any:
        check_is_fitted(self)
        return getattr(self.model_, method)(self._table(X, False), lengths, by=self.by, workers=self.workers)

    def predict(self, X: Any, lengths: ArrayLike | None = None) -> NDArray[np.int32]:
        """(T,): the most probable path."""
        return self._inferred("viterbi", X, lengths).states

    def fit_predict(self, X: Any, y: object = None, lengths: ArrayLike | None = None) -> NDArray[np.int32]:
        return self.fit(X, lengths=lengths).predict(X, lengths)

    def predict_proba(self, X: Any, lengths: ArrayLike | None = None) -> Floats:
        """(T, N): the law of each state given its whole sequence."""
        return self._inferred("smooth", X, lengths).posterior

    def score(self, X: Any, y: object = None, lengths: ArrayLike | None = None) -> float:
        """The total log-likelihood."""
        return self._inferred("log_likelihood", X, lengths)


class HMMClassifier(ClassifierMixin, _FittedByHMMFast):  # type: ignore[misc]
    """A model for each class of sequences, and Bayes's rule between them.

    X is a list of sequences of any lengths, each an array, a frame or a string. It may also be an array of shape
    (sequences, T, D), or (sequences, T) for one column. The parameters are those of `HMMEstimator`, without `by`.

    Attributes
    ----------
    classes_ : array
    class_prior_ : array
        Their shares of the sequences that were fitted.
    models_ : list of HMM
        One for each class.
    n_iter_ : array
        The passes of each one's last climb.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _sequences(self, X: Any, is_fitting: bool) -> list[Any]:
        if self.by is not None:
            raise ValueError("HMMClassifier takes no by: give it a list, such as [own for _, own in frame.groupby(by)]")
        is_list = isinstance(X, list | tuple) or getattr(X, "ndim", 2) > 2
        is_list |= getattr(X, "ndim", 2) == 1 and X.dtype.kind in "OU"
        if not is_list:
            return list(np.asarray(self._table(X, is_fitting)))
        sequences = [np.array(list(own), "U1") if isinstance(own, str) else own for own in X]
        if not sequences or not all(hasattr(own, "__len__") for own in sequences):
            raise ValueError("X must hold sequences, at least one: for a single sequence, give [sequence]")
        if is_fitting:
            for of_an_earlier_table in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(of_an_earlier_table, None)
            if {*map(type, sequences)} == {list} and len({*map(len, sequences)}) == 1:  # to scikit-learn, a table too
                validate_data(self, sequences, skip_check_array=True)
        return [np.asarray(own) if isinstance(own, list | tuple) else own for own in sequences]

    def _common_symbols(self, sequences: list[Any]) -> Any:
        """Every class must know every symbol, or one that it lacks could not count against it."""
        if self.symbols is not None:
            return self.symbols
        parts = self._fitted(sequences, n_states=1, restarts=0, max_iter=1).model.core.family.parts()
        keys = self.family if isinstance(self.family, dict) else [None]
        found = {
            key: part.symbols or range(part.n_symbols)
            for key, (part, _) in zip(keys, parts, strict=True)
            if isinstance(part, Categorical)
        }
        return found.get(None, found or None)

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """`y` has the class of each sequence."""
        labels = validate_data(self, y=y)
        sequences = self._sequences(X, True)
        if len(labels) != len(sequences):
            raise ValueError(f"X has {len(sequences)} sequences, but y has {len(labels)} classes: give one for each")
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        symbols = self._common_symbols(sequences)
        members = [[sequences[at] for at in np.flatnonzero(codes == code)] for code in range(len(classes))]
        results = [self._fitted(own, symbols=symbols) for own in members]
        self.classes_ = classes
        self.class_prior_ = np.bincount(codes) / len(codes)
        self.models_ = [result.model for result in results]
        self.n_iter_ = np.array([len(result.history) for result in results])
        return self

    def predict_log_proba(self, X: Any) -> Floats:
        """(sequences, classes)."""
        from scipy.special import log_softmax

        check_is_fitted(self)
        sequences = self._sequences(X, False)
        scores = [model.log_likelihood(sequences, per_sequence=True, workers=self.workers) for model in self.models_]
        joint = np.column_stack(scores) + np.log(self.class_prior_)
        if (is_impossible := np.isneginf(joint).all(axis=1)).any():
            raise ValueError(f"X[{is_impossible.argmax()}] is impossible under the model of every class")
        return log_softmax(joint, axis=1)

    def predict_proba(self, X: Any) -> Floats:
        """(sequences, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each sequence."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]
