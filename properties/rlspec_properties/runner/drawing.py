"""Random cases from a strategy, which depend on the seed and on nothing else."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any
from unittest import mock

import hypothesis
from hypothesis.strategies import SearchStrategy

from rlspec_properties.core.case import Case


@lru_cache(maxsize=256)  # several subjects get the same cases
def draw(strategy: SearchStrategy[Case], count: int, seed: str) -> list[Case]:
    """Hypothesis only generates. It would shrink one failure, and a rule may find several."""
    cases: list[Case] = []

    @hypothesis.seed(zlib.crc32(seed.encode()))
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=count,
        phases=(hypothesis.Phase.generate,),
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
        derandomize=False,
        database=None,
        deadline=None,
    )
    @hypothesis.given(strategy)
    def collect(case: Case) -> None:
        cases.append(case)

    with _without_local_constants():
        collect()
    return cases


@contextmanager
def _without_local_constants() -> Iterator[None]:
    """Hypothesis mixes in numbers from the source of whatever has been imported so far.

    That differs from one worker to another, and it has no setting to turn it off.
    """
    with ExitStack() as stack:
        engine = import_module("hypothesis.internal.conjecture")
        providers: Any = getattr(engine, "providers", None)
        if hasattr(providers, "_get_local_constants"):
            stack.enter_context(
                mock.patch.object(providers, "_get_local_constants", providers.Constants)
            )
            providers.CONSTANTS_CACHE.cache.clear()
        yield
