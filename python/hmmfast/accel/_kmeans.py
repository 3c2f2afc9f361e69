"""The k-means that starts hmmlearn's Gaussian models, which would otherwise take most of a fast fit.

It has scikit-learn's result, from the same random draws. Wherever rounding could decide that result, in single
precision or at a tie, scikit-learn runs instead.
"""

import functools
import sys
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

from hmmcore.base.types import Floats
from hmmcore.compat.kmeans import MARGIN, Points, choose_seeds, refine
from hmmfast.accel._arrays import WORKERS, is_finite_table
from hmmfast.accel._hooks import is_stock, overrides
from hmmfast.accel._patches import Declined, Function, Patches, require

RECOGNISED = tuple(f"1.{minor}." for minor in range(3, 11))
_MAX_STEPS, _TOLERANCE = 300, 1e-4  # scikit-learn's defaults

# For each class that clusters whether it needs to or not: the codes and attributes that would take the result.
_USERS = {
    "GMMHMM": ("m", ["means_"]),
    "VariationalGaussianHMM": (
        "mc",
        [f"{name}_{when}_" for name in ("means", "beta", "dof", "scale") for when in ("prior", "posterior")],
    ),
}
_is_unused = ContextVar("is_unused", default=False)


def patch(patches: Patches, module: ModuleType) -> None:
    version = sys.modules["sklearn"].__version__
    cluster = module.cluster
    if not version.startswith(RECOGNISED):
        patches.skipped["sklearn"] = f"hmmfast.accel leaves the k-means of scikit-learn {version} alone"
    elif cluster is sys.modules["sklearn.cluster"]:
        patches.replace(module, "cluster", _Cluster(cluster, patches))
        for name in _USERS.keys() & vars(module).keys():
            cls = getattr(module, name)
            if is_stock(cls._init):
                patches.replace(cls, "_init", _noting_use(cls._init, *_USERS[name]))


def _noting_use(original: Function, codes: str, attributes: list[str]) -> Function:
    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **options: Any) -> Any:
        is_given = all(code not in self.init_params for code in codes) and all(hasattr(self, a) for a in attributes)
        token = _is_unused.set(is_given and not overrides(self, frozenset({"_needs_init"})))
        try:
            return original(self, *arguments, **options)
        finally:
            _is_unused.reset(token)

    return initialise


class _Cluster:
    """Stands for `sklearn.cluster` inside hmmlearn, and nowhere else."""

    def __init__(self, cluster: ModuleType, patches: Patches) -> None:
        self._cluster = cluster
        self._fit = patches.dispatcher("hmmlearn's KMeans", _fit_in_sklearn, _fit)

    def __getattr__(self, name: str) -> Any:
        if name != "KMeans":
            return getattr(self._cluster, name)
        if self._cluster.KMeans.__module__ != "sklearn.cluster._kmeans":  # someone else has replaced it
            return self._cluster.KMeans
        return functools.partial(_KMeans, self._fit)


class _KMeans:
    """As much of the estimator as hmmlearn uses. It asks only for the labels of the points that it has fitted."""

    def __init__(self, fit: Function, **options: Any) -> None:
        self._fit = functools.partial(fit, **options)

    def fit(self, X: Any) -> None:
        self.cluster_centers_, self._labels = self._fit(X, False)

    def predict(self, X: Any) -> Any:
        return self._labels(True)

    def fit_predict(self, X: Any) -> Any:
        """Never skipped: the sizes of these clusters decide what else a mixture draws from the random state."""
        self.cluster_centers_, self._labels = self._fit(X, True)
        return self._labels(False)


def _fit_in_sklearn(X: Any, needs_sizes: bool, **options: Any) -> tuple[Floats, Function]:
    estimator = sys.modules["sklearn.cluster"].KMeans(**options).fit(X)
    return estimator.cluster_centers_, lambda afresh: estimator.predict(X) if afresh else estimator.labels_


def _fit(X: Any, needs_sizes: bool, n_clusters: Any, random_state: Any, n_init: int) -> tuple[Floats, Function]:
    """The centres, and a function that gives the labels."""
    require(is_finite_table(X) and isinstance(n_clusters, int | np.integer) and 0 < n_clusters <= len(X))
    require(random_state is None or isinstance(random_state, int | np.integer | np.random.RandomState))
    is_unused = _is_unused.get()
    require(is_unused or X.dtype != np.float32)
    generator = sys.modules["sklearn.utils"].check_random_state(random_state)
    state = generator.get_state(legacy=False)
    n_trials = 2 + int(np.log(n_clusters))
    draws = generator.random_sample((n_init, 1 + (n_clusters - 1) * n_trials))
    # With too few distinct points, scikit-learn has a warning to give.
    if is_unused and not needs_sizes and len({row.tobytes() for row in X[: 8 * n_clusters] + 0}) >= n_clusters:
        return np.zeros((n_clusters, X.shape[1])), lambda _: np.zeros(1, np.int32)
    try:
        with np.errstate(all="ignore"):
            return _cluster(np.ascontiguousarray(X, np.float64), draws, int(n_clusters), n_trials)
    except Declined:
        generator.set_state(state)
        raise


def _cluster(X: Floats, draws: Floats, n_clusters: int, n_trials: int) -> tuple[Floats, Function]:
    origin = X.mean(axis=0)
    points = Points(X, origin)
    require(1e-200 < points.spread < 1e200)
    tolerance = _TOLERANCE * points.spread / X.size
    position = draws[:, 0] * len(X)
    first = position.astype(np.int64)
    if np.abs(position - np.rint(position)).min() < 1e-15 * len(X) ** 2:  # within the rounding of NumPy's choice()
        cumulative = np.full(len(X), 1 / len(X)).cumsum()
        first = np.searchsorted(cumulative / cumulative[-1], draws[:, 0], "right")
    trials = np.ascontiguousarray(draws[:, 1:]).reshape(len(draws), n_clusters - 1, n_trials)
    seeds = choose_seeds(points, first, trials, WORKERS)
    require(seeds.min() >= 0)
    centres = X[seeds] - origin
    inertias, fingerprints = refine(points, centres, np.full(len(seeds), _MAX_STEPS), tolerance, WORKERS)
    if (tied := np.isnan(inertias)).any():
        # Rounded data often lie just midway between two seeds, but seldom between two means.
        again, shifts = _first_steps(X - origin, X[seeds[tied]] - origin)
        n_steps = np.where(shifts <= tolerance, 0, _MAX_STEPS - 1)
        inertias[tied], fingerprints[tied] = refine(points, again, n_steps, tolerance, WORKERS)
        centres[tied] = again
        require(not np.isnan(inertias).any())
    fingerprints.sort(axis=1)
    best = 0
    for restart in range(1, len(seeds)):
        if (fingerprints[restart] != fingerprints[best]).any():
            require(abs(inertias[restart] - inertias[best]) > MARGIN * points.spread)
            best = restart if inertias[restart] < inertias[best] else best
    return centres[best] + origin, lambda _: points.labels(centres[best])


def _first_steps(centred: Floats, seeds: Floats) -> tuple[Floats, Floats]:
    """One step of scikit-learn's own from each set of seeds: the new centres, and the sums of their squared shifts."""
    step = sys.modules["sklearn.cluster._k_means_lloyd"].lloyd_iter_chunked_dense
    centres = np.zeros_like(seeds)
    shifts = np.zeros(seeds.shape[:2])
    weights = np.ones(len(centred))
    labels = np.empty(len(centred), np.int32)
    for old, new, shift in zip(seeds, centres, shifts, strict=True):
        step(centred, weights, old, new, np.zeros(len(old)), labels, shift, 1)
    return centres, np.square(shifts).sum(axis=1)
