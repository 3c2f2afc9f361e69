"""What a folder stands for: the files in it, or one data set."""

import os
import re
from collections.abc import Sequence
from decimal import Decimal

from hmmfast.cli.formats import binary_format
from hmmfast.cli.report import display_name, say

# As Spark, Arrow, Dask, DuckDB, Hive, Polars and Hugging Face name the parts of a table.
_PART_NAME = re.compile(r"(part|chunk|shard|data)[-_.]?\d|[0-9a-f-]{32}|0{5}|.*-\d+-of-\d+", re.I)
_ASIDE = re.compile(r"[._]|(README|LICENSE)\b|.*\.(md|json|crc)$", re.I)
_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")


def expanded(paths: Sequence[str], has_keys: bool) -> list[str]:
    """A data set stays a folder. Any other stands for the files in it that are not hidden, in order of name."""
    inputs = []
    for path in paths:
        if not os.path.isdir(path) or _is_data_set(path, has_keys):
            inputs.append(path)
            continue
        entries = [entry for entry in os.scandir(path) if not entry.name.startswith(".") and entry.name not in _MARKERS]
        names = [entry.name for entry in entries if not entry.is_dir()]
        if not names:
            raise ValueError(f"the folder {display_name(path)} holds no files, and its subfolders no Parquet data set")
        if len(names) < len(entries):
            say(f"note: {display_name(path)}: its subfolders are not read, since it is not a Parquet data set")
        inputs += [os.path.join(path, name) for name in sorted(names)]
    return inputs


def parts_of(folder: str) -> list[str]:
    """The files of a data set, with numbers in their order: part.10 comes after part.2."""
    parts = []
    for root, subfolders, names in os.walk(folder, onerror=_raise, followlinks=True):
        subfolders[:] = [name for name in subfolders if "=" in name or not name.startswith((".", "_"))]
        parts += [os.path.join(root, name) for name in names if not _ASIDE.match(name)]
    return sorted(parts, key=lambda part: [_by_number(name) for name in part.split(os.sep)])


def _raise(error: OSError) -> None:
    raise error


def _by_number(name: str) -> tuple[list[str | Decimal], str]:
    """Only a partition's value, as in depth=-1.5, has a sign and decimals."""
    pieces = re.split(r"((?<==)-?\d+(?:\.\d+)?$|\d+)", name)
    return [Decimal(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name


def columnar_format(path: str) -> str | None:
    """Parquet or Feather. A damaged part is still known by its name."""
    if path.lower().endswith(".parquet"):
        return "parquet"
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        form = binary_format(file.read(8))
    return form if form in ("parquet", "feather") else None


def _is_data_set(folder: str, has_keys: bool) -> bool:
    """Files such as mouse1.parquet and mouse2.parquet stay apart, unless --by says what the sequences are."""
    names = [name for name in os.listdir(folder) if not _ASIDE.match(name)]
    files = [name for name in names if not os.path.isdir(os.path.join(folder, name))]
    is_partitioned = any("=" in name for name in set(names) - set(files))
    if is_partitioned or any(os.path.exists(os.path.join(folder, marker)) for marker in _MARKERS):
        return any(map(columnar_format, parts_of(folder)))  # any other file in it is then an error
    if not all(columnar_format(os.path.join(folder, name)) for name in files):
        return False
    parts = parts_of(folder)
    if not parts or not all(map(columnar_format, parts)):
        return False
    return has_keys or len(parts) > len(files) or all(map(_PART_NAME.match, files))
