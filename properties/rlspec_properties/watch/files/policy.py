"""Where a script may write, and a log of where else it tried to."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import takewhile
from pathlib import Path

from rlspec_properties.watch.files.shared_memory import SHARED_MEMORY, Claims
from rlspec_properties.watch.files.users import is_own

# A GPU and a terminal are in /dev, and CUDA names its threads in /proc.
DEVICES = (Path("/dev"), Path("/proc"))
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
MOST_LOGGED = 2**16  # bytes


class Change(Enum):
    WRITE = auto()  # to a file, which is made if it is missing
    MODIFY = auto()  # a file that is there
    CREATE = auto()  # something that is not there
    REMOVE = auto()  # something that is there
    REPLACE = auto()  # by renaming something else to this path

    @staticmethod
    def by_opening(flags: int) -> "Change":
        if not flags & os.O_CREAT:
            return Change.MODIFY
        return Change.CREATE if flags & os.O_EXCL else Change.WRITE

    def affected(self, path: Path) -> Path:
        """A write follows a link to its end. The other changes are to the link itself."""
        follows_link = self in (Change.WRITE, Change.MODIFY)
        return path.resolve() if follows_link else path.parent.resolve() / path.name

    def is_possible(self, path: Path) -> bool:
        if os.path.lexists(path):
            return self is not Change.CREATE
        return self not in (Change.MODIFY, Change.REMOVE) and path.parent.is_dir()


@dataclass(frozen=True)
class WritePolicy:
    scratch: Path
    allowed: Sequence[Path]  # by the user
    overlaid: Sequence[Path] = ()
    shown: Mapping[Path, Path] = field(default_factory=dict)  # what it finds at a real path

    @property
    def writable(self) -> list[Path]:
        """Where the kernel lets a write through to the real file, unless an overlay covers it."""
        return [*filter(Path.exists, DEVICES), self.scratch, *self.allowed]

    @property
    def claims(self) -> Claims:
        return Claims(self.scratch / "claims")

    def review(self, changes: Iterable[tuple[Path, Change]]) -> list[Path]:
        """The paths that one system call may not change. Call this before it is made.

        Those paths are logged. A change that would fail without any protection is not denied.
        """
        # A device's path is not resolved, since /dev/stdout leads elsewhere in each process.
        real = [(change.affected(path), change) for path, change in changes if not _is_device(path)]
        possible = [(path, change) for path, change in real if change.is_possible(path)]
        denied = [path for path, _ in possible if not self._may_change(path)]
        if denied:
            self._log(denied)
        elif len(possible) == len(real):
            for path, change in possible:
                self._update_claims(path, change)
        return denied

    def _may_change(self, path: Path) -> bool:
        if is_within(path, [self.scratch, *self.allowed]) or _is_device(path):
            return True
        if is_within(path, self.overlaid):
            # An overlay copies the file and the folders on the way to it, and must own them all.
            copied = takewhile(lambda each: each not in self.overlaid, (path, *path.parents))
            return all(map(is_own, copied))
        return path.is_relative_to(SHARED_MEMORY) and self.claims.may_change(path)

    def _update_claims(self, path: Path, change: Change) -> None:
        if is_within(path, [*self.allowed, *self.overlaid]):
            return
        if change is Change.REMOVE:
            self.claims.before_removing(path)
        else:
            self.claims.before_making(path)

    def _log(self, paths: Sequence[Path]) -> None:
        with (self.scratch / "denied").open("ab") as log:
            if log.tell() < MOST_LOGGED:
                log.writelines(os.fsencode(path) + b"\0" for path in paths)


def denied_writes(scratch: Path) -> list[str]:
    log = scratch / "denied"
    entries = log.read_bytes().split(b"\0")[:-1] if log.exists() else []
    return list(map(os.fsdecode, dict.fromkeys(entries)))


def is_within(path: Path, folders: Sequence[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _is_device(path: Path) -> bool:
    return is_within(path, DEVICES) and not path.is_relative_to(SHARED_MEMORY)
