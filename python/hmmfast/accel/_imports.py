"""Act on a module as soon as it has been imported, without importing it."""

import sys
from collections.abc import Callable, Container, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class Watcher:
    """A finder, first on `sys.meta_path`, that lets the others find each of `names`, and reports it once it has run."""

    def __init__(self, names: Container[str], report: Callable[[str, ModuleType], None]) -> None:
        self._names = names
        self._report = report
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._names or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Reporting(spec, self._report)  # type: ignore[assignment]
                return spec
        return None


class _Reporting:
    def __init__(self, spec: ModuleSpec, report: Callable[[str, ModuleType], None]) -> None:
        self._spec = spec
        self._report = report
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._report(self._spec.name, module)
