"""Making a GPU ready for a script that will be unable to do that itself.

The first CUDA program after a boot loads a kernel module and makes /dev/nvidia-uvm, by way of the
setuid program `nvidia-modprobe`. A protected script can gain no privilege, so that would fail.
"""

import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

MADE_BY_CUDA = Path("/dev/nvidia-uvm")
START_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
LONGEST_START = 30  # seconds


@cache
def load_driver() -> None:
    """Start CUDA in a process that has no protection. Without a GPU that fails, and harms none."""
    if not MADE_BY_CUDA.exists():
        with suppress(subprocess.TimeoutExpired):
            command = [sys.executable, "-I", "-S", "-c", START_CUDA]
            subprocess.run(command, capture_output=True, timeout=LONGEST_START)
