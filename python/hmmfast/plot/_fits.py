"""What the pictures of a fit share: the checks on their arguments, and the names of its columns."""

from collections.abc import Iterable

from hmmfast._data.frames import listed
from hmmfast.learning.batch.result import FitResult
from hmmfast.model import HMM
from hmmfast.plot._timeline import plain

Picked = str | int | Iterable[str | int] | None


def fitted_model(result: FitResult) -> HMM:
    if not isinstance(result, FitResult):
        cure = "select's .best is one" if hasattr(result, "best") else "it has the data as well as the model"
        raise TypeError(f"result must be what hf.fit returns, not {type(result).__name__}: {cure}")
    return result.model


def picked_columns(model: HMM, columns: Picked) -> dict[int, str]:
    """From the position of each to its title. All of them by default."""
    count = model.core.reader.n_columns
    names = model.columns or ()
    titles = [plain(name) for name in names] or [f"column {index}" if count > 1 else "y" for index in range(count)]
    if columns is None:
        return dict(enumerate(titles))
    picked = {}
    for key in columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]:
        if key not in (*names, *range(count)):
            raise ValueError(f"columns has {key!r}, but the model's are {listed(names or range(count))}")
        index = names.index(key) if isinstance(key, str) else int(key)
        picked[index] = titles[index]
    if not picked:
        raise ValueError("columns is empty")
    return picked
