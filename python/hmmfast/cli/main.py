"""The entry point: runs a command, and turns each way of failing into a message and an exit status."""

import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from hmmfast.cli import commands
from hmmfast.cli.arguments import build_parser, check_together
from hmmfast.cli.report import is_out_of_memory, require_extra, say


def _check_installed(options: Namespace) -> None:
    require_extra("the command line", "cli", ["pyarrow", "tqdm"])
    if getattr(options, "plot", None):
        require_extra("--plot", "plot", ["matplotlib"])


def _run(options: Namespace) -> int:
    _check_installed(options)
    if options.command == "learn":
        from hmmfast.cli.learn import learn

        return learn(options)
    if options.command == "sample":
        from hmmfast.cli.sampling import sample

        return sample(options)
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
    check_together(parser, options)
    # Unwinding removes unfinished outputs, which the default action would leave.
    endings = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGTERM, signal.SIGHUP]
    handled = [number for number in endings if signal.getsignal(number) == signal.SIG_DFL]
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
    except Exception as error:
        if is_out_of_memory(error):
            say("error: out of memory")
        elif isinstance(error, OSError):
            say(f"error: {error.filename or 'cannot write the results'}: {error.strerror or error}")
        elif isinstance(error, ValueError | TypeError):
            say(f"error: {error}")
        else:
            raise
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
    return 1
