"""hmmlearn's scoring, decoding and E-step, over all sequences at once. The arguments are named as the host's are."""

import functools
import sys
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from hmmcore.base.types import Floats, Integers, Observations
from hmmcore.compat.bounds import sum_to_one
from hmmcore.emissions.base import Emission
from hmmcore.emissions.precomputed import Precomputed
from hmmcore.filter import forward
from hmmcore.smoother import expect, smooth
from hmmcore.transitions.chain import Chain
from hmmfast.accel import _hooks
from hmmfast.accel._arrays import WORKERS, finite, is_finite_table, is_table, log_table, offsets_of, total_of
from hmmfast.accel._families import FAINT, family_of, gaussian_kernel
from hmmfast.accel._hooks import is_stock, overrides
from hmmfast.accel._lattices import best_paths, best_paths_of_symbols, compute_posteriors_log
from hmmfast.accel._patches import Declined, Function, Patches, original_of, require

_LEAST_SCALE = 1e-299  # the scaled mode refuses a step whose probability is under a tenth of this


def patch_base(patches: Patches, base: ModuleType) -> None:
    abstract = base._AbstractHMM
    _accelerate(patches, abstract, "_do_estep", _do_estep)
    _accelerate(patches, abstract, "_compute_posteriors_log", compute_posteriors_log)
    for mode in ("log", "scaling"):
        name = f"_score_{mode}"
        _accelerate(patches, abstract, name, functools.partial(_score, getattr(abstract, name), mode == "scaling"))
    for cls in (abstract, base.BaseHMM):
        _accelerate(patches, cls, "_check_sum_1", _check_sum_1)
    patches.accelerate(base, "check_array", _check_array)
    if is_stock(abstract.decode):
        _redirect_decode(patches, base, abstract.decode)


def patch_density(patches: Patches, module: ModuleType) -> None:
    _accelerate(patches, module, "log_multivariate_normal_density", _gaussian_density)


def patch_emissions(patches: Patches, emissions: ModuleType) -> None:
    patch_density(patches, emissions)  # it imports the function by name
    for cls in (emissions.BaseGMMHMM, emissions.BaseMultinomialHMM, emissions.BasePoissonHMM):
        _accelerate(patches, cls, "_compute_log_likelihood", functools.partial(_log_density, cls.__name__))


def _accelerate(patches: Patches, owner: Any, name: str, fast: Function) -> None:
    if is_stock(getattr(owner, name)):
        patches.accelerate(owner, name, fast)


def _redirect_decode(patches: Patches, base: ModuleType, decode: FunctionType) -> None:
    """The categorical classes and nelpy's models keep references to this function, so its code is what is replaced."""
    original = FunctionType(decode.__code__, decode.__globals__, decode.__name__, decode.__defaults__)
    vars(base)["_decode_on_hmmfast"] = patches.dispatcher("hmmlearn.base._AbstractHMM.decode", original, _decode)
    patches.undo.callback(vars(base).pop, "_decode_on_hmmfast", None)
    patches.replace(decode, "__code__", _redirection.__code__)


def _redirection(self: Any, X: Any, lengths: Any = None, algorithm: Any = None) -> Any:
    return globals()["_decode_on_hmmfast"](self, X, lengths, algorithm)  # those of hmmlearn.base


def _check_array(array: Any, *arguments: Any, **options: Any) -> Any:
    require(not arguments and not options and is_finite_table(array))
    return array


def _check_sum_1(self: Any, name: str) -> None:
    values = getattr(self, name)
    require(type(values) is np.ndarray and values.size and values.dtype == np.float64)
    require(values.ndim in (1, 2) and sum_to_one(values if values.ndim == 2 else values[None], 1e-6))


def _gaussian_density(X: Any, means: Any, covars: Any, covariance_type: str = "diag") -> Floats:
    require(is_finite_table(X) and getattr(covars, "dtype", None) == np.float64 and np.ndim(means) == 2)
    return _plain(gaussian_kernel(means, covars, covariance_type, (len(means), X.shape[1])).log_densities(X))


def _log_density(name: str, self: Any, X: Any) -> Floats:
    require(is_finite_table(X) and not overrides(self, _hooks.COMPONENTS))
    family = family_of(self, X, expected=name)
    return _plain(family.kernel().log_densities(family.observations))


def _plain(log_density: Floats) -> Floats:
    require(log_density.min() > -np.inf)
    return log_density


def _law(model: Any, suffix: str = "_") -> tuple[Floats, Floats]:
    """The transitions and the start."""
    n = model.n_components
    return finite(getattr(model, f"transmat{suffix}"), (n, n), 0), finite(getattr(model, f"startprob{suffix}"), (n,), 0)


def _split(X: Any, lengths: Any) -> Any:
    return sys.modules["hmmlearn._utils"].split_X_lengths(X, lengths)


def _do_estep(self: Any, X: Any, lengths: Any) -> tuple[dict[str, Any], float]:
    require(self.implementation in ("log", "scaling") and is_finite_table(X) and not overrides(self, _hooks.E_STEP))
    offsets = offsets_of(lengths, len(X))
    self._estep_begin()
    is_variational = isinstance(self, sys.modules["hmmlearn.base"].VariationalBaseHMM)
    transition, initial = _law(self, "_subnorm_" if is_variational else "_")
    family = family_of(self, X, is_variational=is_variational)
    kernel = family.kernel()
    log_probs, slopes, starts, sums = expect(Chain(transition, initial), kernel, X, offsets, WORKERS)
    log_prob = total_of(log_probs)
    if is_scaled := self.implementation == "scaling":
        _refuse_as_the_scaled_mode_does(transition, initial, kernel, X, offsets)
    try:
        with np.errstate(all="ignore"):
            found: dict[str, Any] = {"nobs": np.size(log_probs), **family.statistics(sums)}
            if "s" in self.params:
                found["start"] = starts
            if "t" in self.params:
                found["trans"] = slopes * transition
                require(is_variational or found["trans"].sum(axis=1).min() > FAINT)
    except Declined:
        raise Declined(functools.partial(_estep_in_logarithms, self, X, lengths) if is_scaled else None) from None
    stats = self._initialize_sufficient_statistics()
    for name, value in found.items():
        stats[name] += value
    return stats, log_prob


def _estep_in_logarithms(model: Any, X: Any, lengths: Any) -> Any:
    """Faint states are just where the host's scaled E-step goes wrong."""
    model.implementation = "log"
    try:
        return model._do_estep(X, lengths)
    finally:
        model.implementation = "scaling"


def _infer(
    model: Any, kernel: Emission, observations: Observations, offsets: Integers | None, is_scaled: bool, smooths: bool
) -> tuple[float, Floats]:
    transition, initial = _law(model)
    arguments = Chain(transition, initial), kernel, observations, offsets, WORKERS
    posterior = np.empty((len(observations) if smooths else 0, len(initial)))
    log_prob = total_of(smooth(*arguments, posterior) if smooths else forward(*arguments))
    if is_scaled:
        _refuse_as_the_scaled_mode_does(transition, initial, kernel, observations, offsets)
    return log_prob, posterior


def _refuse_as_the_scaled_mode_does(
    transition: Floats, initial: Floats, kernel: Emission, observations: Observations, offsets: Integers | None
) -> None:
    """Find the sequences that have a very improbable step, and let the host raise its error for them."""
    log_density = kernel.log_densities(observations)
    with np.errstate(all="ignore"):
        if np.exp(log_density.min()) * min(initial.sum(), transition.sum(axis=1).min()) > _LEAST_SCALE:
            return
        filtered, predicted = np.empty((2, *log_density.shape))
        forward(Chain(transition, initial), kernel, observations, offsets, WORKERS, filtered, predicted)
        density = np.exp(log_density, out=log_density)
        improbable = np.flatnonzero(np.einsum("ij,ij->i", predicted, density) < _LEAST_SCALE)
    bounds = np.array([0, len(density)]) if offsets is None else offsets
    for end in np.unique(np.searchsorted(bounds, improbable, "right")):
        sys.modules["hmmlearn._hmmc"].forward_scaling(initial, transition, density[bounds[end - 1] : bounds[end]])


def _score(
    original: Function, is_scaled: bool, self: Any, X: Any, lengths: Any = None, *, compute_posteriors: bool
) -> tuple[float, Floats]:
    require(not overrides(self, _hooks.POSTERIORS))
    if is_finite_table(X) and not overrides(self, _hooks.DENSITY):
        family = family_of(self, X, infers=True)
        offsets = offsets_of(lengths, len(X))
        return _infer(self, family.kernel(), family.observations, offsets, is_scaled, compute_posteriors)
    results = [_score_through_hook(original, is_scaled, self, part, compute_posteriors) for part in _split(X, lengths)]
    if len(results) == 1:
        return results[0]
    return sum(result[0] for result in results), np.concatenate([result[1] for result in results])


def _score_through_hook(original: Function, is_scaled: bool, model: Any, X: Any, smooths: bool) -> tuple[float, Floats]:
    """A hook may keep count of its calls or change the model, so it is called just as the host calls it."""
    exponentiates = original_of(sys.modules["hmmlearn.base"]._AbstractHMM._compute_likelihood)
    gives_logs = not is_scaled or getattr(model._compute_likelihood, "__func__", None) is exponentiates
    values = model._compute_log_likelihood(X) if gives_logs else model._compute_likelihood(X)
    with np.errstate(divide="ignore", under="ignore", invalid="ignore"):
        try:
            logs = values if gives_logs else np.log(log_table(values))
            require(is_table(logs) and logs.shape[1] == model.n_components)
            return _infer(model, Precomputed(model.n_components), log_table(logs), None, is_scaled, smooths)
        except Declined:
            density = np.exp(values) if is_scaled and gives_logs else values
    answered = SimpleNamespace(
        **{name: getattr(model, name) for name in ("n_components", "startprob_", "transmat_", *_hooks.POSTERIORS)},
        _compute_log_likelihood=lambda _: values,
        _compute_likelihood=lambda _: density,
    )
    return original(answered, X, compute_posteriors=smooths)


def _decode(self: Any, X: Any, lengths: Any, algorithm: Any) -> tuple[Any, Any]:
    algorithm = algorithm or self.algorithm
    require(isinstance(algorithm, str) and algorithm in ("viterbi", "map") and hasattr(self, "startprob_"))
    require(not overrides(self, _hooks.VITERBI if algorithm == "viterbi" else _hooks.MAP))
    self._check()
    is_ready = is_finite_table(X)
    X = X if is_ready else sys.modules["hmmlearn.base"].check_array(X)
    try:
        require(is_ready or is_finite_table(X))
        family = family_of(self, X, infers=True)
        offsets = offsets_of(lengths, len(X))
        if algorithm == "viterbi":
            if (table := family.log_table()) is not None:
                return best_paths_of_symbols(*_law(self), table, family.observations, offsets)
            return best_paths(*_law(self), family.kernel(), family.observations, offsets)
        require(self.implementation in ("log", "scaling"))
        _, posterior = _infer(self, family.kernel(), family.observations, offsets, self.implementation != "log", True)
    except Declined:
        raise Declined(lambda: _decode_each(getattr(self, f"_decode_{algorithm}"), X, lengths)) from None
    states = posterior.argmax(axis=1)
    return posterior[np.arange(len(states)), states].sum(), states


def _decode_each(decoder: Function, X: Any, lengths: Any) -> tuple[Any, Any]:
    """The rest of the host's decode(), whose checks must not log their warnings twice."""
    results = [decoder(part) for part in _split(X, lengths)]
    return sum(result[0] for result in results), np.concatenate([result[1] for result in results])
