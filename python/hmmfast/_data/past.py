"""What a stream keeps of a sequence's earlier values: the next lags, and what a gap would need."""

from typing import Any, NamedTuple

import numpy as np

from hmmcore.gaps.carried import Mixture
from hmmcore.gaps.mixture import LEAD_IN
from hmmfast._util.checks import Floats, whole_number
from hmmfast.storage import stored_array


def kept_length(n_lags: int) -> int:
    """After this many observed values in a row, nothing earlier matters to the mixture filter."""
    return LEAD_IN + n_lags + 1


class Past(NamedTuple):
    values: Floats
    """In order of time. With a mixture, they are its lags and then the values that it has yet to take."""
    mixture: Mixture | None = None
    """None if no gap is near enough to matter. The values then have none missing."""

    @classmethod
    def ending_with(cls, series: Floats, n_lags: int) -> "Past":
        """For a sequence in which no gap is near enough to matter, but for any before its last observed values."""
        values = series[-kept_length(n_lags) :]
        missing = np.flatnonzero(np.isnan(values))
        return cls(values[missing[-1] + 1 if len(missing) else 0 :].copy())

    def followed_by(self, rows: Floats, n_lags: int) -> "Past":
        """After rows, with their lags, for which `has_gaps` is false."""
        if n_lags == 0 or len(rows) == 0:
            return self
        length = kept_length(n_lags)
        return Past(np.concatenate([self.values, rows[-length:, 0]])[-length:])

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"recent": self.values[::-1]}
        if self.mixture is not None:
            fields["mixture"] = {name: value for name, value in self.mixture._asdict().items() if value is not None}
        return fields

    @classmethod
    def restored(cls, fields: dict[str, Any], n_lags: int) -> "Past":
        """Format version 1 has only the last p values. If one is missing, the likelihood conditions on the next p."""
        if n_lags == 0:
            return NO_PAST
        values = stored_array("recent", fields["recent"], (-1,))[::-1].copy()
        if (stored := fields.get("mixture")) is None:
            return cls.ending_with(values, n_lags)
        numbers = stored_array("the mixture's numbers", stored["numbers"], (-1,))
        slopes = stored.get("slopes")
        mixture = Mixture(
            whole_number("the mixture's n_lags", stored["n_lags"], 0, min(n_lags, len(values))),
            whole_number("the mixture's n_given", stored["n_given"], 0, 2 * n_lags),
            numbers,
            None if slopes is None else stored_array("the mixture's slopes", slopes, (len(numbers), -1)),
        )
        if np.isnan(values[mixture.n_lags :]).any() or not (numbers < np.inf).all():
            raise ValueError("the mixture does not match the recent values, or is not a law")
        return cls(values, mixture)


NO_PAST = Past(np.empty(0))


def has_gaps(rows: Floats, n_lags: int, past: Past = NO_PAST) -> bool:
    """Whether an emission with this many lags needs the mixture filter for these rows."""
    if n_lags == 0:
        return False
    return past.mixture is not None or bool(np.isnan(rows[:, 0].min(initial=0)))
