"""The commands, their options and their help."""

import codecs
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any

from hmmfast._util.checks import MAX_STATES
from hmmfast._version import __version__
from hmmfast.cli.writers import FORMATS
from hmmfast.emissions.lookup import BY_FAMILY_NAME
from hmmfast.transitions.stays import DURATION_FAMILIES, MAX_MINIMUM

_COMMANDS = {
    "segment": (
        "fit a model, decode the data with it, and print the segments",
        "hmmfast segment examples/nile.csv --states 2 --time year",
        "hmmfast segment counts.txt --states 3 --family poisson --plot counts.png",
        "hmmfast segment signal.bedGraph --states 3 --bin 200 -o calls.bed.gz",
        "hmmfast segment *_binary.txt.gz --states 10 --family bernoulli -o calls.bed",
        "hmmfast segment tracks.csv --states 2 --column speed --by animal -o segments.parquet",
    ),
    "fit": (
        "fit a model by maximum likelihood, and save it",
        "hmmfast fit examples/nile.csv --states 2 -o model.json",
        "hmmfast fit traces/ --states 4 --column x --column y -o model.json",
        "hmmfast fit elk.csv --states 2 --by ID --family step=zero_inflated_gamma --family angle=von_mises \\\n"
        "      --on transition=dist_water -o model.json",
        "hmmfast fit visits.csv --states 3 --column grade --by patient --time years --rates -o model.json",
    ),
    "decode": (
        "find the most probable states under a saved model",
        "hmmfast decode model.json genome.fa.gz -o segments.bed",
        "hmmfast decode model.json traces/ -o segments.csv",
        "hmmfast decode model.json warehouse/ --by id --by day --time t --sort",
        "hmmfast decode model.json signal.npy -o states.npy --posteriors posteriors.npy",
    ),
    "learn": (
        "estimate a model in one pass, from files or an endless pipe",
        "hmmfast learn huge.parquet --states 3 -o model.json",
        "tail -f sensor.log | hmmfast learn - --states 3 --checkpoint run.json -o model.json",
    ),
    "sample": (
        "draw a sequence from a saved model",
        "hmmfast sample model.json -n 1000 --seed 1 --with-states",
        "hmmfast sample model.json inputs.csv -o sample.csv",
    ),
    "info": ("show the version and instruction set, or a saved model", "hmmfast info", "hmmfast info model.json"),
}
_INPUT = "the column of each of the model's inputs, in order; repeatable (default: by the model's names)"
_SEGMENTS = "A segment table has the columns sequence,start,end,state: zero-based, with the end excluded.\n\n"


def _whole_number(least: int, most: int = 1 << 62) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.replace("_", "").isdecimal() and least <= int(text) <= most):
            bounds = f"of at least {least}" if most == 1 << 62 else f"from {least} to {most}"
            raise ArgumentTypeError(f"{text!r} is not a whole number {bounds}")
        return int(text)

    return convert


def _delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ArgumentTypeError(f"{text!r} is not one character, 'tab' or 'space'")
    return delimiter


def _decimal(text: str) -> str:
    if (mark := {"point": ".", "comma": ","}.get(text.lower(), text)) not in (".", ","):
        raise ArgumentTypeError(f"{text!r} is neither 'point' nor 'comma'")
    return mark


def _encoding(text: str) -> str:
    try:
        "".encode(text)
        return codecs.lookup(text).name
    except LookupError:
        raise ArgumentTypeError(f"{text!r} is not a known encoding") from None


def _add_data(parser: ArgumentParser, has_model: bool, takes_states: bool) -> None:
    parser.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="CSV, TSV, a list of numbers, Parquet, Feather, .npy, FASTA, BED, bedGraph or bigWig, gzipped or not; a "
        "folder or a Parquet data set; or - for standard input",
    )
    sequences = parser.add_argument_group("sequences")
    add = sequences.add_argument
    add("--by", action="append", metavar="C", help="a column that says which sequence a row belongs to; repeatable")
    add("--time", metavar="C", help="a column that gives the rows' order, and whose labels go into the results")
    either = sequences.add_mutually_exclusive_group().add_argument
    either("--sort", action="store_true", help="put the rows in order of --by, and then of --start or --time")
    either("--keep-order", action="store_true", help="take the rows as they come, even if --time goes backwards")
    add("--start", metavar="C", help="a column of coordinates, which the results then use in place of row numbers")
    add("--end", metavar="C", help="the column of the rows' ends (default: one after the start)")
    add("--bin", type=_whole_number(1, 1 << 53), metavar="WIDTH", help="make even steps from rows with coordinates")
    add("--row-width", type=_whole_number(1, 1 << 31), metavar="WIDTH", help="in ChromHMM's files (default: 200)")
    add = _add_layout(parser, has_model)
    add("--column", "-c", dest="columns", action="append", metavar="C", help="a name, or a number from 1; repeatable")
    if takes_states:
        add(
            "--known-states",
            metavar="C",
            help="a column with each row's state, as a name or a number, where it is known",
        )


def _add_layout(parser: ArgumentParser, has_model: bool) -> Any:
    add = parser.add_argument_group("reading tables").add_argument
    if has_model:
        add("--input", dest="inputs", action="append", metavar="C", help=_INPUT)
    add("--delimiter", type=_delimiter, metavar="D", help="such as ';' or tab (default: from the first rows)")
    add("--decimal", type=_decimal, metavar="{point,comma}", help="the decimal mark (default: from the first rows)")
    add("--header", type=_whole_number(0), metavar="ROW", help="the row of names, or 0 for none (default: found)")
    add("--empty-rows", choices=("gap", "skip"), help="(default: gap if the table holds only observations)")
    add("--encoding", type=_encoding, metavar="E", help="of text without a byte-order mark (default: UTF-8)")
    return add


_FAMILIES = (
    f"one of {', '.join(BY_FAMILY_NAME)} (default: gaussian for numbers, and categorical for text); or COLUMN=F, "
    "repeated, to give each column its own"
)
_ON = (
    "make a parameter depend on these columns: transition, initial, or one of the family's, such as means or "
    "step.means; repeatable"
)


def _columns(text: str) -> tuple[str, ...]:
    if not all(names := tuple(name.strip() for name in text.split(","))):
        raise ArgumentTypeError(f"{text!r} is not a column, or several parted by commas")
    return names


def _minimums(text: str) -> int | list[int]:
    minimums = [_whole_number(1, MAX_MINIMUM)(part.strip()) for part in text.split(",")]
    return minimums if len(minimums) > 1 else minimums[0]


def _plain_name(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def _family(text: str) -> tuple[tuple[str, ...], str]:
    """Its columns, if it names any, and the family."""
    columns, sign, name = text.rpartition("=")
    return _columns(columns) if sign else (), _plain_name(name)


def _dependence(text: str) -> tuple[str, tuple[str, ...]]:
    parameter, _, columns = text.partition("=")
    if not (parameter and columns):
        raise ArgumentTypeError(f"{text!r} is not PARAMETER=COLUMN, as in transition=temperature")
    owner, point, name = parameter.strip().rpartition(".")
    return owner + point + _plain_name(name), _columns(columns)


def _add_model_form(parser: ArgumentParser) -> Any:
    add = parser.add_argument_group("the model").add_argument
    add("--states", "-k", type=_whole_number(1, MAX_STATES), metavar="N", help="how many hidden states")
    add("--family", type=_family, action="append", metavar="F", help=_FAMILIES)
    add("--on", type=_dependence, action="append", metavar="P=C[,C]", help=_ON)
    add("--rates", action="store_true", help="for uneven times: fit rates of transition for a unit of --time")
    add(
        "--min-duration", type=_minimums, metavar="D[,D]", help="the fewest steps in a stay: one, or one for each state"
    )
    add("--durations", type=_plain_name, choices=DURATION_FAMILIES, help="of its further steps (default: geometric)")
    add("--shared-variance", action="store_true", help="one variance or covariance for all states")
    add("--components", type=_whole_number(1), metavar="K", help="in each state's gaussian_mixture (default: 2)")
    add("--covariance-type", type=str.lower, metavar="T", help="of those: spherical, diag (the default), full or tied")
    add("--order", type=_whole_number(1), metavar="P", help="how many lags an autoregression has (default: 1)")
    return add


def _add_search(add: Any) -> None:
    add(
        "--initial",
        choices=("free", "stationary"),
        help="the law of the first state (default: estimated, but every state keeps some chance)",
    )
    add("--prior", type=float, default=0, metavar="K", help="draw each state to the pooled fit by K observations")
    add("--unknown", choices=("error", "missing"), default="error", help="what the model makes of a symbol never seen")
    add("--restarts", type=_whole_number(0), metavar="N", help="further starts to try (default: more for less data)")
    add("--seed", type=_whole_number(0), default=0, metavar="N", help="of those starts (default: 0)")


def _add_output(parser: ArgumentParser, text: str, has_formats: bool) -> Any:
    add = parser.add_argument_group("results").add_argument
    add("--output", "-o", metavar="FILE", help=f"{text} (default: standard output)")
    if has_formats:
        add("--format", type=str.lower, choices=FORMATS, help="(default: from the output's name, else csv)")
    return add


_RULES = "the most probable path (the default), or the most probable state at each step"


def _add_results(parser: ArgumentParser) -> Any:
    add = _add_output(parser, ".csv, .tsv, .bed or .parquet gets segments, and .npy states", True)
    add("--rule", type=str.lower, choices=("viterbi", "posterior"), default="viterbi", help=_RULES)
    add("--steps", action="store_true", help="a row for each step, in place of segments")
    add("--posteriors", metavar="FILE", help="each state's probability at each step, given the whole sequence")
    add("--plot", metavar="FILE", help="a picture of the series coloured by state: .png, .svg or .pdf")
    return add


def _examples(lines: Any) -> str:
    return "examples:\n" + "\n".join(f"  {line}" for line in lines)


def _check_model_form(parser: ArgumentParser, options: Namespace) -> None:
    if options.states is None and getattr(options, "known_states", None) is None:
        parser.error("the following arguments are required: --states/-k")
    has_columns = {bool(columns) for columns, _ in options.family or ()}
    if len(has_columns) > 1:
        parser.error("--family is either one name for all columns, or COLUMN=NAME for each")
    if True in has_columns and options.columns:
        parser.error("--family names the columns already, so leave out --column")
    parameters = {parameter for parameter, _ in options.on or ()}
    if options.rates and options.time is None:
        parser.error("--rates needs --time, to name the column of times")
    if options.rates and "transition" in parameters:
        parser.error("--rates and --on transition cannot be combined: rates take no inputs but the time")
    if isinstance(options.min_duration, list) and options.states not in (None, len(options.min_duration)):
        parser.error(
            f"--min-duration needs one number, or {options.states}: one for each state, in order of their means"
        )
    if (options.min_duration or options.durations) and (options.rates or parameters & {"transition", "initial"}):
        parser.error("--min-duration and --durations cannot be combined with --rates, --on transition or --on initial")
    if "initial" in parameters and getattr(options, "initial", None) == "stationary":
        parser.error("--initial stationary and --on initial cannot be combined: each gives the first law")


def check_together(parser: ArgumentParser, options: Namespace) -> None:
    """Exit, as the parser does, if options that are each sound do not go together."""
    if options.command == "sample" and options.n is None and not options.data:
        parser.error("sample needs -n, or a table of the model's inputs")
    if options.command in ("sample", "info"):
        return
    if options.command != "decode":
        _check_model_form(parser, options)
    if options.end is not None and options.start is None:
        parser.error("--end needs --start")
    if options.bin is not None and getattr(options, "known_states", None) is not None:
        parser.error("--bin makes new steps, which have no --known-states")
    if options.bin is not None and options.time is not None:
        parser.error("--bin makes new steps, which have no labels for --time")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "hmmfast",
        description="Fast, exact hidden Markov models.",
        epilog=_SEGMENTS + _examples(entry[1] for entry in _COMMANDS.values()),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"hmmfast {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    segment, fit, decode, learn, sample, info = (
        subparsers.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog=_SEGMENTS * (name in ("segment", "decode")) + _examples(examples),
            formatter_class=RawDescriptionHelpFormatter,
        )
        for name, (summary, *examples) in _COMMANDS.items()
    )
    for command in (decode, sample, info):
        command.add_argument("model", nargs="?" if command is info else None, metavar="MODEL", help="from fit or learn")
    for command in (segment, fit, decode, learn):
        _add_data(command, has_model=command is decode, takes_states=command is not learn)
    for command in (segment, fit):
        _add_search(_add_model_form(command))
    _add_model_form(learn)("--memory", type=float, metavar="STEPS", help="follow parameters that drift, over this span")

    _add_results(segment)("--save-model", metavar="FILE", help="keep the fitted model too")
    _add_results(decode)
    _add_output(fit, "the model, as JSON", False)
    add = _add_output(learn, "the model, as JSON", False)
    add("--checkpoint", metavar="FILE", help="saved as the run goes, and resumed from if it exists")
    add("--every", type=float, default=1.0, metavar="SECONDS", help="between checkpoints (default: 1)")
    sample.add_argument("data", nargs="*", metavar="TABLE", help="the inputs at each step, if the model takes any")
    sample.add_argument("-n", type=_whole_number(1), help="the number of steps (default: the table's rows)")
    _add_layout(sample, has_model=True)
    sample.add_argument("--seed", type=_whole_number(0), metavar="N", help="(default: a new sample each time)")
    _add_output(sample, ".csv, .tsv, .parquet or .npy", True)(
        "--with-states", action="store_true", help="add a column of the hidden states to a table"
    )
    return parser
