"""What a fit is told beyond the data: fixed parameters, and a shared variance."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmcore.emissions.base import Emission as Kernel
from hmmcore.emissions.labelled import Labelled
from hmmcore.fitting.mutable_model import MutableModel
from hmmfast._inference.structure import row_kinds
from hmmfast._util.arrays import Mask
from hmmfast._util.checks import Floats, one_of
from hmmfast._util.table import initial_part, transition_part
from hmmfast.emissions.densities import densities_of
from hmmfast.emissions.gaussian import Normal
from hmmfast.emissions.learner import Learner
from hmmfast.model import HMM
from hmmfast.storage import replaced
from hmmfast.transitions.form import CONSTANT_CHAIN, ChainForm
from hmmfast.transitions.stationary import check_recurrent
from hmmfast.transitions.stays import LONGEST_WINDOW, StayTransition

Fixed = str | Iterable[str] | ArrayLike | None
"""Names, positions or a mask, as `fit` takes them."""


class Constraints(NamedTuple):
    """The models among which EM moves. The arrays have the shape of a parameter table."""

    form: Floats
    """One of them. Its zeros stay zero, and its numbers that are not free stay as they are."""
    is_free: Mask
    floors: Floats
    is_stationary: bool
    chain: ChainForm = CONSTANT_CHAIN
    longest_window: int = LONGEST_WINDOW
    """Of durations."""

    def mutable_model(self, learner: Learner, is_labelled: bool = False, kernel: Kernel | None = None) -> MutableModel:
        """With the family's own kernel, unless another is given."""
        kernel = kernel or densities_of(learner.family(self.form), self.form.shape[1]).kernel
        chain = self.chain.mutable_chain(self.form, self.is_stationary, self.longest_window)
        return MutableModel(Labelled(kernel) if is_labelled else kernel, self.form, self.is_free, self.floors, chain)


def checked_initial(initial: str | None, start: int | HMM, stays: StayTransition | None) -> str | None:
    """`fit`'s option for the law of the first state. `stays` are those that go with a number of states.

    A recording seldom begins just as a stay does, and to assume so would make every first stay seem short.
    """
    if initial is None and (start.core.stays and start.core.is_stationary if isinstance(start, HMM) else stays):
        return "stationary"
    if initial is not None:
        one_of("initial", initial, ("free", "stationary"))
    if initial == "stationary" and isinstance(start, HMM):
        if start.core.form.opening is not None:
            raise ValueError('initial is "stationary", but the start model has a Linear for its initial law')
        check_recurrent(transition_part(start.core.table()), 'leave out initial="stationary"')
    return initial


def read_fixed(fixed: Fixed, model: HMM) -> tuple[Mask, list[str]]:
    """Which of the model's parameters `fixed` picks, and the names in it that pick none."""
    if isinstance(fixed, Mapping) or not isinstance(fixed, Iterable | None):
        raise TypeError(f"fixed must be names, positions or a mask, with the values in the start model, not {fixed!r}")
    items: list[Any] = [fixed] if isinstance(fixed, str) else [] if fixed is None else list(fixed)
    is_fixed = np.zeros(len(model.parameters), bool)
    if not all(isinstance(item, str) for item in items):
        try:
            is_fixed[np.asarray(items)] = True
        except IndexError:
            raise ValueError(f"fixed is {fixed!r}, which does not index the {len(is_fixed)} parameters") from None
        return is_fixed, []
    names = [name.replace(" ", "") for name in model.parameter_names] if items else []
    others = []
    for item in items:
        picked = [item.replace(" ", "") in (name, name.partition("[")[0], name.partition(".")[0]) for name in names]
        is_fixed |= np.array(picked, bool)
        if not any(picked):
            others.append(item)
    return is_fixed, others


def free_mask(start: HMM | None, fixed: Fixed, table: Floats) -> Mask:
    """Which numbers a fit may change. Zeros aside: those are never changed."""
    is_free = np.ones(table.shape, bool)
    if start is None or fixed is None:
        return is_free
    is_fixed, others = read_fixed(fixed, start)
    layout = start.core.layout
    parts: dict[str, Callable[[Any], Any]] = {
        "transition": layout.transition,
        "emission": layout.emission,
        "initial": initial_part,
    }
    if start.core.stays is not None:
        parts["transition"] = lambda whole: whole[: 2 * start.n_states]  # without the durations
    for name in others:
        if name not in parts:
            raise ValueError(
                f"fixed has {name!r}, which is not one of parameter_names, their stems, or {', '.join(parts)}"
            )
        parts[name](is_free)[:] = False
    rows, columns, values = start.core.parameters.jacobian()
    is_free.flat[rows[is_fixed[columns] & (values > 0)]] = False
    is_free[[kind == "design" for kind in row_kinds(start.core)]] = True
    return is_free


def with_shared_variance(model: HMM) -> HMM:
    if not isinstance(model.emission, Normal):
        raise ValueError(f"shared_variance is for Gaussian emissions, not {type(model.emission).__name__}")
    return replaced(model, emission=model.emission.with_shared_variance())
