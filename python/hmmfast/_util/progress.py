"""A progress bar for long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

Tick = Callable[[], object]
"""Counts one pass over the data."""


@contextmanager
def progress_bar(wanted: bool | None, title: str) -> Iterator[Tick]:
    """Gives a function that counts one step. With None, the bar shows only on a terminal and after two seconds."""
    if wanted and find_spec("tqdm") is None:
        raise ImportError("progress=True needs tqdm, which hmmfast's `all` extra installs")
    if not (wanted or (wanted is None and sys.stderr is not None and sys.stderr.isatty() and find_spec("tqdm"))):
        yield lambda: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, unit=" passes", delay=0 if wanted else 2, leave=False) as bar:
        yield bar.update
