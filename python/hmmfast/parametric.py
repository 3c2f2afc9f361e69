"""The paper's general model: Q(theta) and b(theta), for any smooth theta."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.base.types import Jacobian
from hmmfast._data.frames import Label
from hmmfast._inference.core import Core
from hmmfast._inference.structure import is_counted, laws_of, row_kinds, step_limits
from hmmfast._util.arrays import ratio
from hmmfast._util.checks import Floats, Integers, real_array, regular_array
from hmmfast.model import HMM

_STEP = 1e-5  # of a number's natural unit, for central differences
JacobianOf = Callable[[Floats], ArrayLike]


class DenseParameters:
    """Stands in for hmmfast._util.parameters.Parameters. `matrix` is d table / d theta."""

    def __init__(self, theta: Floats, matrix: Floats, n_states: int) -> None:
        self.theta = theta
        self.matrix = matrix
        self._n_states = n_states

    def jacobian(self) -> tuple[Integers, Integers, Floats]:
        rows, columns = np.divmod(np.flatnonzero(self.matrix[: -self._n_states]), len(self.theta))
        return rows, columns, self.matrix[rows, columns]

    def pull_back(self, table_gradient: Floats) -> Floats:
        return table_gradient @ self.matrix


class ParametricCore(Core):
    """The core of `build(theta)`, with its derivatives taken in theta."""

    def __init__(
        self,
        build: Callable[[Floats], HMM],
        theta: Floats,
        jacobian: JacobianOf | None,
        built: Core,
        columns: Iterable[str] | None,
    ) -> None:
        columns = built.reader.names if columns is None else columns
        parts = built.transition, built.family, built.initial, built.is_stationary
        super().__init__(*parts, columns, built.densities, built.form.opening)
        self._build = build
        self._theta = theta
        self._given_jacobian = jacobian
        self._built = built

    def _one_sided_difference(self, index: int, step: float) -> Floats | None:
        """d table / d theta[index] beside a boundary, where a central step would be too short to survive rounding.

        None unless the model is nearly linear over this step, on a side where it keeps its zeros.
        """
        here = self.table().ravel()
        is_zero = (here == 0) & is_counted(self)
        for side in (step, -step):
            thetas = np.tile(self._theta, (2, 1))
            thetas[:, index] += side, 2 * side
            try:
                near, far = (self._build(theta.copy()).core.table().ravel() - here for theta in thetas)
            except ValueError:
                continue
            if not far[is_zero].any() and (np.abs(far - 2 * near) <= 1e-3 * np.abs(near) + 1e-14 * np.abs(here)).all():
                return (4 * near - far) / (2 * side)
        return None

    def _difference(self, index: int, units: Floats) -> Floats:
        """d table / d theta[index]. Theta's scale is unknown, so the step is set by how far it moves the model."""
        step = 1e-6 * max(abs(self._theta[index]), 1)
        failure = None
        for attempt in range(24):
            ends = np.tile(self._theta, (2, 1))
            ends[:, index] += step, -step
            try:
                above, below = (self._build(end.copy()).core.table().ravel() for end in ends)
            except ValueError as error:
                if (slopes := self._one_sided_difference(index, step)) is not None:
                    return slopes
                step = step / 100
                failure = error
                continue
            # Rounding is all that a move below this resolves.
            reach = np.max(np.abs(above - below) / (units + 1e-7 * np.abs(above) + 1e-300))
            if reach == 0 or 0.01 < reach / _STEP < 100 or (reach < _STEP and attempt > 0):
                if (width := ends[0, index] - ends[1, index]) > 0:
                    return (above - below) / width
                break
            step *= min(_STEP / reach, 1e4)
        raise ValueError(
            f"build cannot be differentiated in theta[{index}] = {self._theta[index]}: start a little inside its range"
        ) from failure

    @cached_property
    def parameters(self) -> DenseParameters:  # type: ignore[override]
        table = self.table().ravel()
        n = self.n_states
        r = len(self._theta)
        matrix = np.zeros((len(table), r))
        if self._given_jacobian is None or not self.is_stationary:
            units = step_limits(self)
            matrix = np.column_stack([self._difference(index, units) for index in range(r)])
            for law in laws_of(self):
                # A law's slopes sum to zero, but its large entries round away the changes that a tiny one shows.
                largest = law[table[law].argmax()]
                matrix[largest] = -matrix[law[law != largest]].sum(axis=0)
        if self._given_jacobian is not None:
            given = real_array("jacobian(theta)", self._given_jacobian(self._theta.copy()), 2)
            if given.shape != (shape := (len(self._built.parameters.theta), r)):
                raise ValueError(
                    f"jacobian(theta) has shape {given.shape}, but build(theta).parameters by theta is {shape}"
                )
            matrix[:-n] = self._built.parameters.matrix[:-n] @ given
        matrix[np.repeat([kind == "design" for kind in row_kinds(self)], n)] = 0
        if self.is_stationary or self.has_opening:
            matrix[-n:] = 0
        return DenseParameters(self._theta, matrix, n)

    def jacobian(self) -> Jacobian:
        rows, columns, values, start = super().jacobian()
        start += ratio(self.parameters.matrix[-self.n_states :], self.initial[:, None])
        return rows, columns, values, start


class ParametricHMM(HMM):
    """The model `build(theta)`, whose `parameters` are theta.

    `tangent`, `gradient`, `fit` and `RecursiveEstimator` all work in theta. It pickles if `build` does, but it cannot
    be saved, since a file holds no code: save `build(model.parameters)` instead.

    Parameters
    ----------
    build : callable
        From theta to an HMM whose size and zeros do not change. It may raise ValueError where theta is out of range.
    theta : (r,)
    jacobian : callable, optional
        From theta to d build(theta).parameters / d theta, with a column for each entry of theta. By default it is
        taken by central differences.
    names : list of str, optional
    columns : list of str, optional
        As for `HMM`; by default those of `build(theta)`.
    """

    _holds_code = True

    build: Callable[[Floats], HMM]
    _theta: Floats
    _given_jacobian: JacobianOf | None
    _names: list[str]

    def __init__(
        self,
        build: Callable[[Floats], HMM],
        theta: ArrayLike,
        jacobian: JacobianOf | None = None,
        names: Sequence[str] | None = None,
        *,
        columns: Sequence[str] | None = None,
    ) -> None:
        if not callable(build):
            raise TypeError(f"build must be a function from theta to an HMM, not {type(build).__name__}")
        if not (jacobian is None or callable(jacobian)):
            raise TypeError(f"jacobian must be a function of theta, or None, not {type(jacobian).__name__}")
        theta = real_array("theta", np.atleast_1d(regular_array("theta", theta)), 1)
        if isinstance(names, str):
            names = [names]
        if not (names is None or isinstance(names, Iterable)):
            raise TypeError(f"names must be a list with a string for each entry of theta, not {names!r:.80}")
        names = [f"theta[{m}]" for m in range(len(theta))] if names is None else list(names)
        if len(names) != len(theta):
            raise ValueError(f"names has {len(names)} entries, but theta has {len(theta)}")
        built = build(theta.copy())
        if not isinstance(built, HMM):
            raise TypeError(f"build must return an HMM, not {type(built).__name__}")
        self._adopt(ParametricCore(build, theta, jacobian, built.core, columns), built.emission, built.state_names)
        self._set(build=build, _theta=theta, _given_jacobian=jacobian, _names=names)

    def _fields(self) -> dict[str, Any]:
        fields = {"build": self.build, "theta": self._theta, "jacobian": self._given_jacobian}
        return fields | {"names": self._names, "columns": self.columns}

    @property
    def parameters(self) -> Floats:
        return self._theta.copy()

    def with_state_names(self, names: Iterable[Label] | None) -> Self:
        raise TypeError("a ParametricHMM has the state_names of the model that `build` returns")

    @property
    def parameter_labels(self) -> list[str]:
        return self.parameter_names

    @property
    def parameter_names(self) -> list[str]:
        return list(self._names)

    def with_parameters(self, theta: ArrayLike) -> "ParametricHMM":
        if regular_array("theta", theta).shape != self._theta.shape:
            raise ValueError(f"theta has shape {np.shape(theta)}, but the model has {len(self._theta)} parameters")
        return ParametricHMM(self.build, theta, self._given_jacobian, self._names, columns=self.columns)
