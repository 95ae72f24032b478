"""Timing contenders in turns."""

import statistics
import time


def race(title, contenders, calls, rounds=15):
    """Each ratio is the median, over rounds, of that contender's time over the first one's."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            start = time.perf_counter()
            for _ in range(calls):
                work()
            times[name].append((time.perf_counter() - start) / calls)
    print(title)
    first = next(iter(times.values()))[1:]
    for name, (_, *own) in times.items():
        ratio = statistics.median(mine / base for mine, base in zip(own, first, strict=True))
        print(f"  {name:24}{statistics.median(own) * 1e6:14,.1f} µs{ratio:8.2f}×", flush=True)
