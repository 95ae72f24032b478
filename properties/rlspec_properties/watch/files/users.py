"""A user namespace, in which a process may mount without privilege, and whose files it owns."""

import os
from functools import cache
from pathlib import Path

from rlspec_properties.watch.files.kernel import call

CLONE_NEWUSER = 0x10000000
ALL_IDS = 2**32 - 1
UNMAPPED = 65534  # what `stat` shows for an owner that the namespace does not know


def enter_user_namespace() -> None:
    """The user stays who they are, and can read what they could before.

    Root's rights reach only the files of owners that the namespace knows, so root takes all ids
    along. Only a process outside the namespace may map them, hence the fork.
    """
    process = Path("/proc/self").resolve()
    settings = {
        "setgroups": b"deny",
        "uid_map": _identity_map("uid_map", os.geteuid()),
        "gid_map": _identity_map("gid_map", os.getegid()),
    }
    reader, writer = os.pipe()
    if (mapper := os.fork()) == 0:
        try:
            os.close(writer)
            os.read(reader, 1)  # until the parent has entered, and closed its end
            for name, setting in settings.items():
                (process / name).write_bytes(setting)
            os._exit(0)
        finally:
            os._exit(1)
    try:
        call("unshare", CLONE_NEWUSER)
    finally:
        os.close(reader)
        os.close(writer)
        _, status = os.waitpid(mapper, 0)
    if status:
        raise PermissionError("cannot map the user into a namespace")


def is_own(path: Path) -> bool:
    """Whether the script's namespace knows its owner and group. A new file will be its own."""
    if not os.path.lexists(path):
        return True
    status = path.lstat()
    owners = status.st_uid, status.st_gid
    if os.geteuid() == 0:
        return knows_all_ids() or UNMAPPED not in owners
    return owners == (os.geteuid(), os.getegid())


@cache
def knows_all_ids() -> bool:
    """Root in a rootless container does not."""
    return _known_ids("uid_map") == [(0, ALL_IDS)]


def _identity_map(name: str, own_id: int) -> bytes:
    ranges = _known_ids(name) if os.geteuid() == 0 else [(own_id, 1)]
    return b"".join(b"%d %d %d\n" % (first, first, count) for first, count in ranges)


def _known_ids(name: str) -> list[tuple[int, int]]:
    """The first id and the length of each range in this process's own namespace."""
    rows = map(bytes.split, Path("/proc/self", name).read_bytes().splitlines())
    return [(int(first), int(count)) for first, _, count in rows]
