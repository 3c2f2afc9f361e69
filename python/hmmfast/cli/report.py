"""What goes to standard error: problems always, and progress only on a terminal."""

import errno
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

Count = Callable[[int], object]
"""Is told of each further amount of work that has been done."""

_SHORTAGE = (
    "out of memory|cannot allocate|bad_alloc|alloc of size|failed to map segment|cannot map zero-fill"
    "|start new thread|launch worker thread"
)


class InputError(ValueError):
    """A fault in one input, which need not stop the others. `place` is where in it, such as "row 7"."""

    def __init__(self, message: str, place: str = "") -> None:
        super().__init__(message)
        self.place = place

    def about(self, name: str) -> str:
        return f"{name}{', ' * bool(self.place)}{self.place}: {self}"


class Lookalikes:
    """Labels are exact, but two words that differ only in letter case, width or a final point may be a slip."""

    _MOST_WATCHED = 10_000

    def __init__(self) -> None:
        self._spellings: dict[str, str] = {}
        self._has_noted = False

    def add(self, label: str) -> None:
        """Of a new label. Codes as short as AA and Aa often differ only in case on purpose."""
        if self._has_noted or len(label) < 3 or len(self._spellings) == self._MOST_WATCHED:
            return
        earlier = self._spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if earlier != label:
            say(f"note: {shown(earlier)} and {shown(label)} are spelt differently, and so count as two")
            self._has_noted = True


def is_out_of_memory(error: BaseException) -> bool:
    """Memory also runs short as a library that cannot be loaded, or as a thread that cannot be started."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    if isinstance(error, InputError):  # which may quote the input
        return False
    return re.search(_SHORTAGE, str(error), re.I) is not None


def say(message: str) -> None:
    # On a terminal, a progress bar may hold the line.
    print("\r\x1b[K" * sys.stderr.isatty() + f"hmmfast: {message}", file=sys.stderr)


def require_extra(purpose: str, extra: str, modules: Iterable[str]) -> None:
    if absent := [name for name in modules if find_spec(name) is None]:
        raise ValueError(f'{purpose} needs {" and ".join(absent)}: in hmmfast\'s folder, run pip install ".[{extra}]"')


def display_name(path: str) -> str:
    return "standard input" if path == "-" else os.fsencode(path).decode(errors="backslashreplace")


def listed(names: Iterable[object]) -> str:
    names = list(names)
    return ", ".join(map(shown, names[:12])) + ", ..." * (len(names) > 12)


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


@contextmanager
def progress(title: str, total: int | None, unit: str) -> Iterator[Count]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=unit, unit_scale=True, delay=0.5, leave=False) as bar:
        yield bar.update
