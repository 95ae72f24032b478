"""`rlspec check` against `python -c "import torch"`, in turns. Arguments pick targets."""

import statistics
import subprocess
import sys
import time

from rlspec_properties.adapters import LIBRARIES


def seconds(*arguments):
    start = time.perf_counter()
    code = subprocess.run([sys.executable, *arguments], capture_output=True, check=False).returncode
    assert code in (0, 1), arguments
    return time.perf_counter() - start


def imports():
    return [seconds("-c", "import torch") for _ in range(2)]


if __name__ == "__main__":
    before = imports()
    for target in sys.argv[1:] or LIBRARIES:
        own, after = seconds("-m", "rlspec_properties", "check", target), imports()
        unit, before = statistics.median(before + after), after
        print(f"{target:10}{own:6.1f} s{own / unit:6.1f}× {unit:.2f} s", flush=True)
