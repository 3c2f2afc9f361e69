"""What the library asks of a family whose densities are computed in Python."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hmmfast._util.checks import Floats
from hmmfast._util.parameters import Group
from hmmfast.emissions.family import Family
from hmmfast.emissions.interpreted.differences import SAMPLE_SIZE, Evaluator, exact_steps, moved, units_by_differences
from hmmfast.emissions.interpreted.named import NamedParameters


class Formula(Family):
    """`values` below are observations as `Emission.log_density` takes them. Log-densities are (N, T)."""

    is_compiled = False
    has_own_m_step = False

    def title(self) -> str:
        """What a message calls the code that computes its densities."""
        raise NotImplementedError

    def named_parameters(self) -> NamedParameters:
        raise NotImplementedError

    def remade(self, values: dict[str, Any]) -> Self:
        """With these parameters, by name."""
        raise NotImplementedError

    def log_densities(self, values: Floats, n_states: int) -> Floats:
        """NaN and +inf are left for the caller to judge."""
        raise NotImplementedError

    def evaluator(self, values: Floats) -> Evaluator:
        """The log-densities as a function of the table. They are NaN for numbers that the family refuses."""
        raise NotImplementedError

    def totals(self, values: Floats, weights: Floats) -> Callable[[Floats], Floats] | None:
        """A short cut, if there is one, from a table to each state's sum of log-densities under (N, T) weights."""
        return None

    def own_m_step(self, named: NamedParameters, values: Floats, weights: Floats) -> Floats:
        """The table that maximises those sums, if it `has_own_m_step`."""
        raise NotImplementedError

    def check_assumptions(self, named: NamedParameters, sample: Floats, units: Floats) -> None:
        """Raise unless differences in its parameters mean what they should."""

    def table(self) -> Floats:
        return self.named_parameters().table

    def with_table(self, table: Floats) -> Self:
        """For its own number of states only."""
        return self.remade(self.named_parameters().values(table)) if len(table) else self

    def parameter_groups(self) -> list[Group]:
        return list(self.named_parameters().groups())

    def checked_units(self, named: NamedParameters, values: Floats) -> Floats:
        """The natural units of its table, once its assumptions have been checked."""
        sample = values[:: -(-len(values) // SAMPLE_SIZE)]
        units = units_by_differences(named, self.evaluator(sample), named.table)
        self.check_assumptions(named, sample, units)
        return units

    def fill_slopes(self, values: Floats, step: float, out: Floats) -> None:
        """(K, N, T): the derivatives of log-densities that are valid. Zero where the density is, or is about to be."""
        named = self.named_parameters()
        steps = exact_steps(named.table, step * self.checked_units(named, values))
        evaluate = self.evaluator(values)
        with np.errstate(all="ignore"):
            for row, (own, slopes) in enumerate(zip(steps, out, strict=True)):
                above, below = evaluate(moved(named.table, row, own)), evaluate(moved(named.table, row, -own))
                np.subtract(above, below, out=slopes)
                slopes *= np.where(own > 0, 0.5 / own, 0)[:, None]
                if not np.isfinite(slopes.sum()):
                    slopes[~np.isfinite(slopes)] = 0
