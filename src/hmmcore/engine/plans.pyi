from contextlib import AbstractContextManager

NAMES: tuple[str, ...]

def watched(force: str | None = None) -> AbstractContextManager[list[str]]: ...
