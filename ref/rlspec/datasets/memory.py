"""Refusing a file that cannot fit in memory, before it is read."""

import os


def require_memory(size: int) -> None:
    """Refuse `size` bytes if that is more than half of the machine's memory.

    A system that overcommits would grant the memory, and kill the process once it is used.
    """
    if os.name != "posix":
        return
    physical_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if 2 * size > physical_memory:
        raise ValueError(f"it claims {size / 1e9:,.1f} GB, over half of this machine's memory")
