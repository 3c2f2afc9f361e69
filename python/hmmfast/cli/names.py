"""The names that sequences have in the results."""

import re
from collections.abc import Iterable, Iterator

from hmmfast.cli.batches import Batch
from hmmfast.cli.report import InputError, shown

_LONGEST_IN_BED = 255


class Namer:
    """For all the inputs of a command."""

    def __init__(self, result_format: str | None, has_several_inputs: bool) -> None:
        self._result_format = result_format
        self._has_several_inputs = has_several_inputs
        self._taken: dict[str | None, set[str]] = {}
        """For each cell type, since the results tell those apart."""

    def chromosomes(self, batches: Iterable[Batch], file: str, cell: str | None = None) -> Iterator[Batch]:
        """A FASTA record or a chromosome keeps its own name, as genome tools need, unless an earlier file has it."""
        return self._distinct(batches, file, is_genomic=True, cell=cell)

    def others(self, batches: Iterable[Batch], file: str, has_keys: bool) -> Iterable[Batch]:
        if self._has_several_inputs:
            batches = (
                batch._replace(names=[f"{file}:{name}" for name in batch.names] if has_keys else [file])
                for batch in batches
            )
        return self._distinct(batches, file, is_genomic=False) if self._result_format == "bed" else batches

    def _distinct(
        self, batches: Iterable[Batch], file: str, is_genomic: bool, cell: str | None = None
    ) -> Iterator[Batch]:
        if self._result_format in (None, "npy"):  # no name is written
            yield from batches
            return
        taken = self._taken.setdefault(cell, set())
        own: set[str] = set()
        for batch in batches:
            names = batch.names
            if self._result_format == "bed":
                names = [_for_bed(name, is_genomic) for name in names]
            for position in range(int(batch.start > 0), len(names)):
                name = names[position]
                if name in own or (name in taken and self._result_format == "bed"):
                    raise _repeated(name, batch.names[position], name not in own)
                own.add(name)
            yield batch._replace(names=[f"{file}:{name}" if name in taken else name for name in names])
        taken |= own


def _repeated(name: str, original: str, is_in_earlier_file: bool) -> InputError:
    if is_in_earlier_file:
        return InputError(
            f"an earlier input has {shown(name)} too, and BED could not tell them apart: write one for each"
        )
    spelling = "" if name == original else f" (as BED spells {shown(original)})"
    return InputError(f"the name {shown(name)}{spelling} is repeated, so the results could not be told apart")


def _for_bed(name: str, is_genomic: bool) -> str:
    """BEDv1 allows letters, digits and underscores. A name such as NC_000913.3 has to match its genome all the same."""
    if len(name) > _LONGEST_IN_BED:
        raise InputError(f"the name {shown(name)} is longer than the {_LONGEST_IN_BED} characters that BED allows")
    return re.sub(r"^\W|[^!-~]" if is_genomic else r"\W", "_", name, flags=re.ASCII)
