"""Random cases from a strategy, which depend on the seed and on nothing else."""

import random
from functools import lru_cache

import hypothesis
from hypothesis.strategies import SearchStrategy

from rlspec_properties.core.case import Case

BYTES = 4096  # more than a case takes
TRIES = 20  # for each case, of which a filter may refuse some


@lru_cache(maxsize=256)  # several subjects get the same cases
def draw(strategy: SearchStrategy[Case], count: int, seed: str) -> list[Case]:
    """Hypothesis builds each case from seeded bytes, as it does for a fuzzer.

    Its own search would shrink one failure, where a rule may find several. And it mixes in numbers
    from the source of whatever has been imported, which differs from one worker to another.
    """
    cases: list[Case] = []

    @hypothesis.settings(hypothesis.settings.get_profile("default"), database=None, deadline=None)
    @hypothesis.given(strategy)
    def collect(case: Case) -> None:
        cases.append(case)

    build, source = vars(collect)["hypothesis"].fuzz_one_input, random.Random(seed)
    for _ in range(TRIES * count):
        if len(cases) < count:
            build(source.randbytes(BYTES))
    return cases
