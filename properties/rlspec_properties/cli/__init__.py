"""The command line. Each command is a module here, with `add_parser` and `run`.

Nothing slow is imported until the arguments are known to be good.
"""

import argparse
import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from rlspec_properties.core.verdicts import CannotStart

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # how CI cancels a job
    try:
        code: int = import_module(f"{__name__}.{arguments.command}").run(arguments)
        return code
    except CannotStart as error:
        line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error))
        print(f"rlspec: {line}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rlspec",
        description="Check the data path of off-policy and offline reinforcement learning.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name in sorted(module.name for module in iter_modules(__path__)):
        if add_parser := getattr(import_module(f"{__name__}.{name}"), "add_parser", None):
            add_parser(commands)
    return parser
