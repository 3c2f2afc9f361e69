"""Which format an input has, by its first bytes."""

import re

from hmmfast.cli.report import InputError

BINARY = {b"\x93NUMPY": "npy", b"PAR1": "parquet", b"ARROW1": "feather", b"\x26\xfc\x8f\x88": "bigwig"}

_UNPACK = "unpack it first, or send its content down a pipe"
_FOREIGN = {
    rb"\xfd7zXZ\0|\]\0\0..(?:\xff{8}|.{5}\0{3})": ("xz or LZMA", _UNPACK),
    rb"BZh\d1AY&SY": ("bzip2", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("Zstandard", _UNPACK),
    rb"\x04\x22\x4d\x18": ("LZ4", _UNPACK),
    rb"7z\xbc\xaf": ("7-Zip", _UNPACK),
    rb"\x1f\x8b": ("gzip within gzip", _UNPACK),
    rb"(?s:.{257})ustar[\0 ]": ("a tar archive", _UNPACK),
    rb"PK\x03\x04": ("a workbook or another zip file", "save a workbook as CSV, and unpack a .zip or .npz"),
    rb"\xd0\xcf\x11\xe0": ("an Excel workbook", "save a workbook as CSV"),
    rb"\x89HDF|CDF[\x01\x02]": ("HDF5 or netCDF", ""),
    rb"MATLAB \d": ("a MATLAB file", ""),
    rb"SQLite format": ("an SQLite database", ""),
    rb"X\n\0\0\0|RD[AX]\d\n": ("R data", ""),
    rb"\x80[\x02-\x05]": ("a pickle", ""),
    rb"FEA1|\xff\xff\xff\xff": ("an Arrow stream or Feather 1", ""),
    rb"ORC[\0-\x08\n\x11]|Obj\x01": ("ORC or Avro", ""),
    rb"%PDF-|\{\\rtf": ("PDF or RTF", ""),
    rb"BAM\x01|CRAM[\x01-\x04]": ("BAM or CRAM", "make a bedGraph of its coverage"),
    rb"\xeb\xf2\x89\x87": ("bigBed", "convert it to BED"),
    rb"\x43\x27\x41\x1a": ("2bit", "convert it to FASTA"),
}
_FOREIGN_TEXT = {
    rb"\s*@.*\n(?:[A-Za-z.*-]* *\n)+\+": ("FASTQ", "convert it to FASTA"),
    rb"LOCUS  +\S.* (?:bp|aa) |ID   \S+;": ("GenBank or EMBL", "convert it to FASTA"),
    rb"# STOCKHOLM|CLUSTAL |#NEXUS|##maf": ("Stockholm, Clustal, NEXUS or MAF", "convert it to FASTA"),
    rb"%YAML|(?:---\n)?(?:- \w+: .*\n(?:  .*\n)*){2}": ("YAML", ""),
    rb"(?:(?:track|browser|#).*\n)*(?:fixed|variable)Step\s": ("wiggle", "convert it to bedGraph or bigWig"),
    rb'\s*(?:\{\s*"|\[\s*[\[{"])': ("JSON", ""),
    rb"\s*<(?i:\?xml|!doctype|html)": ("XML or HTML", ""),
}
# These are tables below their first lines, so whoever names a column can read them.
_FOREIGN_TABLES = {
    rb"@(?:HD|SQ)\t|\S+\t\d+\t\S+\t\d+\t\d+\t(?:\d+[MIDNSHP=X])+\t": ("SAM", "make a bedGraph of its coverage"),
    rb"##fileformat=VCF": ("VCF", "name a --column to read it as a table"),
    rb"##gff-version|(?:#.*\n)*(?:[^\t\n]+\t){3}\d+\t\d+\t\S+\t[-+.]\t[012.]\t": (
        "GFF or GTF",
        "name a --column to read it as a table",
    ),
}
_OPENING_BYTES = 1 << 20
_NOT_CONTROLS = bytes(range(32, 256))


def binary_format(head: bytes) -> str | None:
    """One of the values of BINARY, or None."""
    return next((name for magic, name in BINARY.items() if head.startswith(magic)), None)


def is_fasta(text: bytes) -> bool:
    """Bases with no title above them count too."""
    return re.match(rb"\s*(>|[ACGTUN]{20}[A-Z*. -]*+(\n|\Z)|(;.*\n)+>)", text, re.I) is not None


def refuse_foreign_bytes(head: bytes) -> None:
    _refuse(head, _FOREIGN)


def refuse_foreign_text(text: bytes, names_columns: bool) -> None:
    _refuse(text, _FOREIGN_TEXT if names_columns else _FOREIGN_TEXT | _FOREIGN_TABLES)
    # Text has a few kinds of control character, and compressed data nearly all.
    controls = text[:1024].translate(None, _NOT_CONTROLS)
    if controls.count(0) > 8 or len(set(controls)) > 8:
        raise InputError(
            "it is not text, Parquet, Feather, .npy or bigWig (for UTF-16 without a byte-order mark, give --encoding)"
        )


def _refuse(head: bytes, formats: dict[bytes, tuple[str, str]]) -> None:
    """One search, as this runs for each of many small files. No pattern may have a group of its own."""
    if found := re.match(b"(%b)" % b")|(".join(formats), head[:_OPENING_BYTES]):
        name, advice = list(formats.values())[(found.lastindex or 1) - 1]
        raise InputError(f"it is {name}, which hmmfast does not read: {advice or 'save it as CSV or Parquet'}")
