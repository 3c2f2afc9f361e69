"""Reversible changes to other packages, and a count of their use."""

import functools
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

Function = Callable[..., Any]
Test = Callable[[], bool]


class Usage(NamedTuple):
    fast: int
    """The calls that hmmcore answered."""
    deferred: int
    """The calls that were left to the host's own code."""


class Status(NamedTuple):
    installed: bool
    patched: dict[str, Usage]
    """Each function that is replaced. A host appears once it has been imported."""
    skipped: dict[str, str]
    """Each package that is left alone, and why."""

    def __str__(self) -> str:
        if not self.installed:
            return "hmmfast.accel is not installed"
        lines = [f"{'fast':>8} {'deferred':>8}  hmmfast.accel"]
        lines += [f"{usage.fast:>8} {usage.deferred:>8}  {name}" for name, usage in self.patched.items()]
        return "\n".join([*lines, *self.skipped.values()])


@dataclass
class Tally:
    """The running account of one patched function."""

    fast: int = 0
    deferred: int = 0
    seconds: float = 0.0
    """Spent in the fast calls."""


class Declined(Exception):
    """The fast path leaves this call to the host's function, or to `instead` if it is too late to start again."""

    def __init__(self, instead: Callable[[], Any] | None = None) -> None:
        self.instead = instead


def require(condition: object) -> None:
    if not condition:
        raise Declined


_originals: WeakKeyDictionary[Function, Function] = WeakKeyDictionary()


def original_of(function: Any) -> Any:
    return _originals.get(function, function) if isinstance(function, FunctionType) else function


class Patches:
    """What one call of install() has changed."""

    def __init__(self) -> None:
        self.undo = ExitStack()
        self.skipped: dict[str, str] = {}
        self.tallies: dict[str, Tally] = {}
        self._is_active = True
        self.undo.callback(setattr, self, "_is_active", False)

    def status(self) -> Status:
        patched = {name: Usage(tally.fast, tally.deferred) for name, tally in sorted(self.tallies.items())}
        return Status(True, patched, dict(self.skipped))

    def replace(self, owner: Any, name: str, value: object) -> None:
        previous = original_of(getattr(owner, name))
        setattr(owner, name, value)

        @self.undo.callback
        def restore() -> None:
            if getattr(owner, name, None) is value:  # or else someone has replaced it since
                setattr(owner, name, previous)

    def dispatcher(self, label: str, original: Function, fast: Function, is_traced: Test = bool) -> Function:
        """It keeps the original's name, so that a pickle refers to the host, and it is inert after uninstall().

        It is also inert while `is_traced` says that a compiler is reading it.
        """
        tally = self.tallies.setdefault(label, Tally())

        @functools.wraps(original, updated=())
        def dispatch(*arguments: Any, **options: Any) -> Any:
            instead = None
            if self._is_active and not is_traced():
                started = time.perf_counter()
                try:
                    result = fast(*arguments, **options)
                except Declined as declined:
                    instead = declined.instead
                    tally.deferred += 1
                else:
                    tally.fast += 1
                    tally.seconds += time.perf_counter() - started
                    return result
            return original(*arguments, **options) if instead is None else instead()

        _originals[dispatch] = original
        return dispatch

    def accelerate(self, owner: Any, name: str, fast: Function, is_traced: Test = bool) -> None:
        """Try `fast` before a function of a module or a class."""
        prefix = f"{owner.__module__}.{owner.__name__}" if isinstance(owner, type) else owner.__name__
        original = original_of(getattr(owner, name))
        self.replace(owner, name, self.dispatcher(f"{prefix}.{name}", original, fast, is_traced))
