"""Results that carry a measure of their own accuracy."""

from typing import Any, ClassVar, Self

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast.results import FilterResult, Result, SmoothResult, ViterbiResult


class _Noted(Result):
    """`_NOTES` names attributes that hold for all the sequences, and so for each."""

    _NOTES: ClassVar[tuple[str, ...]]

    def _noting(self, *notes: Any) -> Self:
        self.__dict__.update(zip(self._NOTES, notes, strict=True))
        return self

    def split(self) -> list[Self]:
        return [part._noting(*(getattr(self, name) for name in self._NOTES)) for part in super().split()]


class PathResult(_Noted, ViterbiResult):
    _NOTES = ("error_bound",)

    error_bound: float | None
    """Newton's certificate: `states` is within this Euclidean distance of the best path.

    None for the direct solvers, and where the cost has a kink or is not known to be strongly convex in every state.
    """


class GridResult(_Noted):
    _NOTES = ("grid", "grid_change")

    grid: Floats
    """(N,): the centres of the cells."""
    grid_change: float | None
    """By how much the log-probability, per step, differed on a grid half as fine. None if that was not checked."""


class GridPathResult(GridResult, ViterbiResult):
    pass


class _GridLaws(GridResult):
    @property
    def mean(self) -> Floats:
        """(T,): of each state's law."""
        return getattr(self, self._ARRAYS[0]) @ self.grid

    @property
    def variance(self) -> Floats:
        """(T,): of each state's law."""
        return np.einsum("ti,ti->t", getattr(self, self._ARRAYS[0]), (self.grid - self.mean[:, None]) ** 2)

    def _columns(self) -> dict[str, Any]:
        return {"mean": self.mean, "variance": self.variance}


class GridFilterResult(_GridLaws, FilterResult):
    _ARRAYS = ("filtered", "predicted")

    @property
    def log_scores(self) -> Floats:
        raise AttributeError("a GridModel's filter has no log_scores, since its densities need not be normalised")


class GridSmoothResult(_GridLaws, SmoothResult):
    pass
