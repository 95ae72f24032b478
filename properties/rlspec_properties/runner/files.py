"""Writing a file that the user named: whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rlspec_properties.core.verdicts import CannotStart


def require_writable(path: Path) -> None:
    """Find out before the run, not after it."""
    with _explained(path):
        if path.is_dir():
            raise CannotStart(f"cannot write {path}: it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise CannotStart(f"cannot write {path}: Permission denied")
        if not _is_stream(path):
            if _real(path).suffix == ".py" and path.exists():
                raise CannotStart(f"will not write over {path}: it is a program")
            _draft(path).touch()
            _draft(path).unlink()


def require_apart(path: Path, inputs: Iterable[Path]) -> None:
    with _explained(path):
        for other in inputs:
            both_exist = path.is_file() and os.path.isfile(other)  # noqa: PTH113
            if _real(path) == _real(other) or (both_exist and path.samefile(other)):
                raise CannotStart(f"will not write over {path}: this run also uses it as {other}")


def write(path: Path, text: str) -> None:
    """Write through a link, and into a pipe or a device."""
    with _explained(path):
        if _is_stream(path):
            with path.open("a", encoding="utf-8") as stream:
                stream.write(text)
            return
        try:
            _draft(path).write_text(text, encoding="utf-8")
            if path.exists():
                shutil.copymode(path, _draft(path))
            _draft(path).replace(_real(path))
        finally:
            _draft(path).unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """/dev/stdout is one also where it leads to a regular file."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return path.exists() and (is_descriptor or not path.is_file())


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _draft(path: Path) -> Path:
    return _real(path).with_name(f".rlspec.{os.getpid()}.tmp")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotStart(f"cannot write {path}: {error.strerror}") from error
