"""Carry the backend to worker processes inside what is sent to them. The environment would reach other programs."""

import functools
import importlib
from types import ModuleType
from typing import Any

from hmmfast.accel._control import install, is_installed, uninstall
from hmmfast.accel._patches import Function, Patches

_KEY = "hmmfast.accel"


def patch_loky(patches: Patches, module: ModuleType) -> None:
    """Its workers outlive install() and uninstall(), so each task installs the backend for as long as it runs."""
    original = module.ProcessPoolExecutor.submit

    @functools.wraps(original)
    def submit(self: Any, fn: Function, *arguments: Any, **options: Any) -> Any:
        task = functools.partial(_run_installed, fn) if is_installed() else fn
        return original(self, task, *arguments, **options)

    patches.replace(module.ProcessPoolExecutor, "submit", submit)


def _run_installed(task: Function, /, *arguments: Any, **options: Any) -> Any:
    was_installed = is_installed()
    install()
    try:
        return task(*arguments, **options)
    finally:
        if not was_installed:
            uninstall()


def patch_multiprocessing(patches: Patches, module: ModuleType) -> None:
    """Each new Process copies its parent's `_config`, and a spawned one unpickles that once its path is set."""
    config = module.current_process()._config
    config[_KEY] = _Heirloom()
    patches.undo.callback(config.pop, _KEY, None)


class _Heirloom:
    def __reduce__(self) -> tuple[Function, tuple[()]]:
        launcher = importlib.import_module("multiprocessing.context").get_spawning_popen()
        is_standard = type(launcher).__module__.startswith("multiprocessing.")  # not loky's
        return _inherit if is_standard and is_installed() else bool, ()


def _inherit() -> _Heirloom:
    install()
    return _Heirloom()
