"""The entry point: runs a command, and turns each way of failing into a message and an exit status."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import find_spec

from hmmfast.cli import commands
from hmmfast.cli.arguments import build_parser, form_of
from hmmfast.cli.report import say


def _check_installed(options: Namespace) -> None:
    needs = [("the command line", "cli", ["pyarrow", "tqdm"])]
    needs += [("--plot", "plot", ["matplotlib"])] if getattr(options, "plot", None) else []
    for what, extra, packages in needs:
        if absent := [name for name in packages if find_spec(name) is None]:
            raise ValueError(f'{what} needs {" and ".join(absent)}: in hmmfast\'s folder, run pip install ".[{extra}]"')


def _run(options: Namespace) -> int:
    _check_installed(options)
    if getattr(options, "family", None) is not None:
        from hmmfast.learning.families.named import Options
        from hmmfast.learning.training import check_family

        Options(**form_of(options)).checked(check_family(options.family, None))
    if options.command == "learn":
        from hmmfast.cli.learn import learn

        return learn(options)
    return getattr(commands, options.command)(options)


def main(arguments: Sequence[str] | None = None) -> int:
    """0 for success, 1 if anything failed, 2 for wrong usage and 130 if interrupted."""
    parser = build_parser()
    options, extra = parser.parse_known_args(arguments)
    # argparse takes only one run of positional arguments, but files may also follow the options.
    if extra and (not hasattr(options, "data") or any(word.startswith("-") and word != "-" for word in extra)):
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if extra:
        options.data += extra
    # Unwinding removes unfinished outputs, which the default action would leave.
    handled = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, signal.default_int_handler)
    try:
        return _run(options)
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        say(f"error: {error.filename or 'cannot write the results'}: {error.strerror or error}")
    except MemoryError:
        say("error: out of memory")
    except (ValueError, TypeError) as error:
        say(f"error: {error}")
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
    return 1
