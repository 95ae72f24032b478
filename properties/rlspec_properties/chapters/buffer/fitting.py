"""The nearest history within what an adapter offers and declares."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from rlspec_properties.chapters.buffer.cases import (
    Add,
    End,
    Extend,
    History,
    Load,
    Read,
    Reset,
    Step,
)
from rlspec_properties.chapters.buffer.protocol import WritingAdapter
from rlspec_properties.core.verdicts import Unsupported

SHAPES_BY_RANK = {0: (), 1: (2,), 2: (2, 3), 3: (3, 4, 4)}


def within_limits(history: History, declared: type[WritingAdapter]) -> History:
    schema = history.schema
    schema = replace(
        schema,
        obs_shape=_nearest_shape(schema.obs_shape, declared.obs_ranks),
        act_shape=_nearest_shape(schema.act_shape, declared.act_ranks),
    )
    if not declared.time_limits:
        history = history.with_runs(lambda run: Add(run.count, run.end and "terminated"))
    steps = history.steps
    if history.capacity < declared.min_capacity:  # a load would no longer fill it
        steps = tuple(Extend(step.runs) if isinstance(step, Load) else step for step in steps)
    capacity = max(history.capacity, declared.min_capacity)
    return replace(history, capacity=capacity, steps=steps, schema=schema)


def as_plain_rows(history: History, depths: Collection[int]) -> History:
    """For a buffer that sums no rewards: the nearest nesting that it takes, and no γ or horizon."""
    depth = min(depths, key=lambda offered: abs(offered - history.schema.obs_depth))
    schema = replace(history.schema, obs_depth=depth)
    return replace(history, schema=schema, gamma=History.gamma, horizon=History.horizon)


def with_operations(
    history: History, offers: Callable[[str], bool], refused: Collection[str]
) -> History:
    def fitted(step: Step) -> Sequence[Step]:
        if isinstance(step, Load) and not offers("load"):
            step = Extend(step.runs)
        if type(step) is Extend and not offers("extend"):
            return step.runs
        if type(step) is Extend and "empty" in refused and not step.runs:
            return ()
        if type(step) is Extend and "overfull" in refused and len(step.ends()) > history.capacity:
            return _in_portions(step.ends(), history.capacity)
        return () if isinstance(step, Reset) and not offers("reset") else (step,)

    return replace(history, steps=tuple(new for step in history.steps for new in fitted(step)))


def as_one_load(history: History, least: int) -> History:
    """For a buffer that is filled once: the rows since the last reset, as one dataset."""
    runs: list[Add] = []
    for step in history.one_by_one().steps:
        runs = [] if isinstance(step, Reset) else [*runs, step] if isinstance(step, Add) else runs
    load = Load(tuple(runs))
    if len(load.ends()) < max(least, history.horizon):
        raise Unsupported("too few rows for a dataset")
    steps = (load, Read()) if Read() in history.steps else (load,)
    return replace(history, capacity=len(load.ends()), steps=steps)


def _nearest_shape(shape: tuple[int, ...], ranks: Collection[int]) -> tuple[int, ...]:
    rank = min(ranks, key=lambda offered: abs(offered - len(shape)))
    return shape if rank == len(shape) else SHAPES_BY_RANK.get(rank, (2,) * rank)


def _in_portions(ends: list[End], size: int) -> list[Extend]:
    portions = []
    for start in range(0, len(ends), size):
        runs: list[Add] = []
        count = 0
        for end in ends[start : start + size]:
            count += 1
            if end:
                runs, count = [*runs, Add(count, end)], 0
        portions.append(Extend((*runs, Add(count)) if count else tuple(runs)))
    return portions
