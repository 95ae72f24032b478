"""Verdicts over 20 seeds at default settings. Arguments pick parts: sound, specimens, bias."""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from rlspec_properties.known import apply_known, read_known
from rlspec_properties.rules import RULES
from rlspec_properties.settings import Settings

from rlspec_properties import devices, runner, targets
from tests.power.trial import FORKS, KNOWN
from tests.specimens import SPECIMENS
from tests.specimens.buffers import sampler

SEEDS = range(20)


def over_seeds(function, *arguments):
    with ProcessPoolExecutor(mp_context=FORKS) as pool:
        return list(pool.map(partial(function, *arguments), SEEDS))


def alarms(target, seed):
    subjects = targets.load(target)
    known = [] if target == "ref" else read_known(KNOWN / f"{target}.toml", subjects)
    checks = (runner.check(*each, Settings(seed=seed)) for each in runner.plan(subjects))
    results = [apply_known(result, known, "cpu") for result in checks]
    return [f"seed {seed}: {result}" for result in results if result.fails_the_run(strict=True)]


def sound():
    found = [line for name in ("ref", "sb3") for run in over_seeds(alarms, name) for line in run]
    print(*found, f"{len(found)} false alarms on ref and sb3", sep="\n", flush=True)
    return not found


def misses(device, seed):
    devices.prepare(device)
    settings = {"seed": seed, "examples": Settings.of(device, seed, None).examples, "shrink": False}
    return [
        str(specimen)
        for specimen in SPECIMENS
        if specimen.needs_device == (device == "sim")
        and specimen.check(device=device, **settings).outcome != specimen.outcome
    ]


def specimens():
    runs = over_seeds(misses, "cpu") + over_seeds(misses, "sim")
    missed = Counter(name for run in runs for name in run)
    print(f"{len(SPECIMENS)} specimens, missed: {dict(missed) or 'none'}", flush=True)
    return not missed


def catches(favoured, excess, seed):
    """Whether a buffer is caught that draws some rows with `1 + excess` times the weight."""

    generator = np.random.default_rng(seed)  # the sweep seeds its buffers alike in every run

    def draw(buffer, _, count):
        weights = np.ones(len(buffer))
        newest = 1 if favoured == "the newest row" else len(buffer) // 2
        weights[buffer.sample_indices(0)[::-1][:newest]] += excess
        return generator.choice(len(buffer), count, p=weights / weights.sum())

    (subject,) = targets.load(sampler(draw)).values()
    settings = Settings(seed=seed, shrink=False)
    return runner.check(subject, RULES["buffer.sample-uniform"], settings).outcome == "fail"


def bias():
    for favoured in ("the newest row", "the newer half"):
        for excess in (0.04, 0.06, 0.08, 0.1, 0.12, 0.15):
            caught = sum(over_seeds(catches, favoured, excess))
            print(f"{favoured} {excess:.0%} likelier: caught on {caught} seeds", flush=True)
            if caught == len(SEEDS):
                break
    return True


if __name__ == "__main__":
    parts = {part.__name__: part for part in (sound, specimens, bias)}
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(passed))
