"""The class that users extend to write a family of their own."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._util.checks import Floats
from hmmfast.storage import described


class Emission:
    """The law of an observation given the state. Subclass it, and write `log_density`, for a family of your own.

    `sample`, `cdf`, `maximise` and the attributes are optional. There is no need to call `super().__init__`.

    Attributes
    ----------
    n_states : int
        If it is given, it is checked against the model's.
    n_columns : int
        How many numbers make one observation. The default is 1.
    parameters : dict
        What `gradient` and `fit` work on: from a name to its bounds, such as (0, None) or None; or just the names.
        Each is an argument of the constructor, kept as an attribute of the same name. If its first axis has length
        N, entry i belongs to state i; otherwise the states share it.
    """

    n_states: int | None
    """None if any number will do."""
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    """Of the constructor, through which a fit makes the emission again with other parameters."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        self.__dict__["_arguments"] = arguments, keywords
        if not hasattr(cls, "n_states"):  # a default on the class would become a dataclass's own
            self.__dict__["n_states"] = None
        return self

    def __setattr__(self, name: str, value: object) -> None:
        if name == "_arguments":
            raise AttributeError(f"{type(self).__name__} sets {name}, a name that Emission uses itself")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        shown = {name: value for name, value in vars(self).items() if name[0] != "_" and name != "n_states"}
        return described(self, shown)

    def log_density(self, y: Floats) -> ArrayLike:
        """(T, N): the log-density of each observation in each state, which is -inf where it is impossible.

        `y` is a block of float64 observations, (T,) or (T, n_columns), with no row that is wholly missing. Each row
        of the result must depend on its own observation alone: blocks come in any order, and some come twice.
        """
        raise NotImplementedError(f"{type(self).__name__} must define log_density(y)")

    def sample(self, states: NDArray[np.int32], rng: "np.random.Generator") -> ArrayLike:
        """An observation for each of `states`. `HMM.sample` needs it."""
        raise TypeError(f"to draw observations, {type(self).__name__} must define sample(states, rng)")

    def cdf(self, y: Floats) -> ArrayLike:
        """(T, N), or (T, N, n_columns): P(Y < y) + P(Y = y) / 2 in each state. `pseudo_residuals` needs it."""
        raise TypeError(f"for pseudo-residuals, {type(self).__name__} must define cdf(y)")

    def maximise(self, y: Floats, weights: Floats) -> Mapping[str, ArrayLike] | Self:
        """The parameters, by name, that maximise `(weights * log_density(y)).sum()`. Without it, `fit` searches."""
        raise NotImplementedError
