"""`read_dataset` against h5py on flat files: CPU time taken in turns, and peak memory.

Arguments are numbers of rows; the default is a million and ten million.
"""

import statistics
import sys
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from rlspec.datasets import read_dataset

OBS, ACT, EPISODE = 17, 6, 1000


def write(path, rows, with_next):
    generator = np.random.default_rng(0)
    obs = generator.random((rows + 1, OBS), np.float32)
    with h5py.File(path, "w") as file:
        file["observations"] = obs[:-1]
        file["actions"] = generator.random((rows, ACT), np.float32)
        file["rewards"] = generator.random(rows, np.float32)
        file["terminals"] = np.arange(rows) % (3 * EPISODE) == EPISODE // 2
        file["timeouts"] = np.arange(rows) % EPISODE == EPISODE - 1
        if with_next:
            file["next_observations"] = obs[1:]


def read_arrays(path):
    with h5py.File(path) as file:
        return [each[()] for each in file.values()]


def seconds(read, path):
    start = time.process_time()
    read(path)
    return time.process_time() - start


def compare(path, rows, with_next):
    write(path, rows, with_next)
    size = sum(array.nbytes for array in read_arrays(path))
    rounds = 15 if rows <= 1_000_000 else 3
    pairs = [(seconds(read_arrays, path), seconds(read_dataset, path)) for _ in range(rounds)]
    tracemalloc.start()
    read_dataset(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(
        f"{rows:>10,} rows, {'with' if with_next else 'no':>4} next_observations: "
        f"{statistics.median(own for _, own in pairs):.3f} s, "
        f"{statistics.median(own / plain for plain, own in pairs):.2f}× h5py's time, "
        f"peak {peak / size:.2f}× the data"
    )


def refuse(path):
    with h5py.File(path, "w") as file:
        for key in ("observations", "actions", "rewards", "terminals"):
            file.create_dataset(key, (10**12,), np.float32, chunks=True)
    start = time.perf_counter()
    with suppress(ValueError):
        read_dataset(path)
    print(f"a claim of 16 TB is refused in {1000 * (time.perf_counter() - start):.0f} ms")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for rows in [*map(int, sys.argv[1:])] or [1_000_000, 10_000_000]:
            for with_next in (True, False):
                compare(Path(folder, "flat.hdf5"), rows, with_next)
        refuse(Path(folder, "flat.hdf5"))
