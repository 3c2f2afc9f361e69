"""A linear state and linear observations, each with its own noise."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.continuous import costs
from hmmfast._util.checks import Floats, batches, check_size, random_generator, real_number, whole_number, worker_count
from hmmfast.continuous._certificate import error_bound
from hmmfast.continuous._observations import read
from hmmfast.continuous._solvers import StandardForm
from hmmfast.continuous.noise import Noise, cost_of
from hmmfast.continuous.results import PathResult
from hmmfast.results import Sample
from hmmfast.storage import Immutable

if TYPE_CHECKING:
    from hmmcore.continuous.costs import Chain

_LARGEST_A = 1e100


def _checked_noise(name: str, noise: object) -> Noise:
    if not isinstance(noise, Noise):
        raise TypeError(f"{name} must be a noise such as Normal(1.0) or Laplace(2.0), not {noise!r:.80}")
    return noise


def _drawn(noise: Noise, n: int, generator: "np.random.Generator") -> Floats:
    values = np.empty(n)
    for rows in batches(n):
        values[rows] = noise._draw(rows.stop - rows.start, generator)
    return values


class LinearModel(Immutable):
    """X_t = a X_(t-1) + state noise, and Y_t = b X_t + observation noise.

    Parameters
    ----------
    a, b : float
    state_noise, observation_noise : Normal, Laplace, Huber, PowerExponential or LightTailedNormal
    initial : one of the same, optional
        The law of the first state. By default the prior is flat, and adds nothing to `log_prob`.
    """

    a: float
    b: float
    state_noise: Noise
    observation_noise: Noise
    initial: Noise | None
    _chain: "Chain"
    _form: StandardForm

    def __init__(
        self, a: float, b: float, state_noise: Noise, observation_noise: Noise, initial: Noise | None = None
    ) -> None:
        self._set(
            a=real_number("a", a),
            b=real_number("b", b),
            state_noise=_checked_noise("state_noise", state_noise),
            observation_noise=_checked_noise("observation_noise", observation_noise),
            initial=None if initial is None else _checked_noise("initial", initial),
        )
        if abs(self.a) > _LARGEST_A:
            raise ValueError(f"a is {a}, but its size must be at most {_LARGEST_A:g}")
        first = cost_of(scale=1) if initial is None else initial._cost
        chain: Chain = {"a": self.a, "first": first, "step": state_noise._cost, "observation": observation_noise._cost}
        self._set(_chain=chain, _form=StandardForm(chain, self.b))

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("a", "b", "state_noise", "observation_noise", "initial")}

    @cached_property
    def _log_normalisers(self) -> tuple[float, ...]:
        noises = self.initial, self.state_noise, self.observation_noise
        return tuple(0.0 if noise is None else noise._log_normaliser for noise in noises)

    def viterbi(self, y: Any, lengths: ArrayLike | None = None, *, workers: int | None = None) -> PathResult:
        """The most probable path, and the log of its joint density with y. If several paths tie, it is one of them.

        NaN in y is missing. Many sequences are either concatenated, with `lengths`, or a list of arrays. `workers`
        caps the threads, and never changes a bit of the result.
        """
        data = read(y, lengths)
        form = self._form
        threads = worker_count(workers)
        states = form.solve(data, threads)
        log_probs, largest = costs.log_probs(
            self._chain, self.b, self._log_normalisers, data.values, states, data.bounds, threads
        )
        # Faults are looked for only now, which spares valid input a pass of its own.
        if largest > form.largest_observation or not np.isfinite(log_probs).all():
            form.check(data)
            form.check_states(states)
            log_probs[np.isnan(log_probs)] = -np.inf
        is_direct = form.is_gaussian or form.has_knots
        bound = None if is_direct else error_bound(self._chain, self.b, data, states)
        return PathResult(data, log_probs, states)._noting(bound)

    def sample(self, n: int, rng: "int | np.random.Generator | None" = None, *, workers: int | None = None) -> Sample:
        """One sequence of `n` steps, drawn on one thread. Under a flat prior, the first state is one step from zero."""
        generator = random_generator(rng)
        n = whole_number("n", n, 0)
        worker_count(workers)
        check_size("the sample", (n,))
        with np.errstate(all="ignore"):
            states = _drawn(self.state_noise, n, generator)
            if self.initial is not None:
                states[:1] = self.initial._draw(1, generator)
            costs.accumulate(self.a, states)
            observations = self.b * states + _drawn(self.observation_noise, n, generator)
        finite = np.isfinite(observations)
        if not finite.all():
            raise ValueError(f"n is {n}, but with a = {self.a} the sample overflows at step {finite.argmin()}")
        return Sample(observations, states)
