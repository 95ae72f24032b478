"""The options that all commands with a report share."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from rlspec_properties.runner.session import Options

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_report_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--only",
        metavar="PREFIX",
        action="append",
        default=[],
        help="run the rules whose ids start so; repeatable",
    )
    add("--known", metavar="FILE", type=_file, help="a TOML file of known failures")
    add(
        "--write-known",
        metavar="FILE",
        type=_file,
        help="write or update such a file, pinned to the failures of this run",
    )
    add("--json", metavar="FILE", type=_file, help="also write the report here")
    add("--strict", action="store_true", help="exit with 1 for a should or a variant too")


def report_options(arguments: argparse.Namespace) -> Options:
    from rlspec_properties.runner.session import Options

    return Options(
        arguments.only, arguments.known, arguments.write_known, arguments.json, arguments.strict
    )


def _file(text: str) -> Path:
    """A shell leaves the tilde in `--json=~/report.json`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (that of Path raises for an unknown user)
