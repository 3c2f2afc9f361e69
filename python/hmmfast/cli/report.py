"""What goes to standard error: problems always, and progress only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """A fault in one input, which need not stop the others. `place` is where in it, such as "row 7"."""

    def __init__(self, message: str, place: str = "") -> None:
        super().__init__(message)
        self.place = place

    def about(self, name: str) -> str:
        return f"{name}{', ' * bool(self.place)}{self.place}: {self}"


def say(message: str) -> None:
    # On a terminal, a progress bar may hold the line.
    print("\r\x1b[K" * sys.stderr.isatty() + f"hmmfast: {message}", file=sys.stderr)


def listed(names: Any) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:12])) + ", ..." * (len(names) > 12)


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


@contextmanager
def progress(title: str, total: int | None, unit: str) -> Iterator[Callable[[int], Any]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=unit, unit_scale=True, delay=0.5, leave=False) as bar:
        yield bar.update
