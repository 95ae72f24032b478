"""Histories of buffers. Every list of choices starts with the one to shrink to.

Capacity 1, one-step episodes and bulk writes are each reached by the rules that are about them,
and left out of the others. One defect then fails few rules, and listing it as known hides little.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from hypothesis import strategies as st

from rlspec_properties.chapters.buffer.cases import (
    Add,
    End,
    Extend,
    History,
    Load,
    OddRow,
    Read,
    Reset,
    Step,
)
from rlspec_properties.chapters.buffer.schema import Schema

ENDS: tuple[End, ...] = (None, "terminated", "truncated", "both")
OBS_DTYPES = ("float32", "float64", "float16", "uint8", "int8", "int16", "int32", "int64", "bool")
OBS_SHAPES = ((2,), (1,), (), (2, 3), (3, 4, 4))
ACTIONS = (("float32", (2,)), ("float32", (1,)), ("float64", (3,)), ("int64", ()), ("int64", (2,)))
WIDE = Schema(wide=True)
LAID_OUT = [replace(WIDE, obs_shape=(2, 3), layout=layout) for layout in ("fortran", "strided")]

schemas = st.builds(
    lambda obs_dtype, obs_shape, depth, action, rew_dtype, wide: Schema(
        obs_dtype, obs_shape, depth, action[0], action[1], rew_dtype, wide
    ),
    *map(
        st.sampled_from,
        (OBS_DTYPES, OBS_SHAPES, (0, 1, 2), ACTIONS, ("float64", "float32"), (False, True, True)),
    ),
)
RETURN_SCHEMAS = [Schema(), WIDE, Schema(rew_dtype="float32", wide=True), Schema(rew_dtype="int64")]
# The usual values, the whole range, and the part of it that is used in practice.
DISCOUNTS = (
    st.sampled_from((0.5, 0.99, 1.0, 0.0))
    | st.floats(0, 1, allow_subnormal=False)
    | st.floats(0.9, 1)
)
# One history in twelve is stretched, to hundreds of rows.
SCALES = st.sampled_from([*[1] * 330, *range(2, 32)])


def histories(
    *,
    min_capacity: int = 1,
    min_episode: int = 1,
    bulk: bool = False,
    resets: bool = True,
    horizons: Sequence[int] | None = None,
) -> st.SearchStrategy[History]:
    """Writes, reads and resets, with several wraps. With `horizons`, for an n-step buffer."""
    counts = (1, 2, 3, 4, 5, 7, 9, 13) if min_episode > 1 else (1, 2, 3, 4, 5, 7, 9, 13, 1, 1, 1)
    runs = [Add(n, end) for n, end in product(counts, ENDS) if end is None or n >= min_episode]
    adds = st.sampled_from(runs)
    several = st.lists(adds, min_size=1, max_size=3).map(tuple)
    writes = adds | st.builds(Extend, several) if bulk else adds
    others: list[Step] = [*runs, *[Read()] * 10, *[Reset()] * (3 if resets else 0)]

    def assemble(
        steps: list[Step], last: Step, load: Load | None, capacity: int, scale: int, **fields: Any
    ) -> History:
        least = max(min_capacity, fields["horizon"])
        scale = max(scale, 1 + fields["horizon"] // 8)  # so that long windows fill
        if load and len(load.ends()) >= least:
            history = History(len(load.ends()), (load, *steps), **fields)
        else:
            history = History(max(capacity * scale - scale // 3, least), (*steps, last), **fields)
        return history.with_runs(lambda run: Add((run.count - 1) * scale + 1, run.end))

    return st.builds(
        assemble,
        st.lists(st.sampled_from(others) | writes, max_size=6),
        writes,
        st.none() | st.builds(Load, several) if bulk else st.none(),
        st.integers(min_capacity, 12),
        st.just(1) if horizons else SCALES,
        horizon=st.sampled_from(horizons or (1,)),
        gamma=DISCOUNTS if horizons else st.just(0.5),
        schema=st.sampled_from(RETURN_SCHEMAS) if horizons else schemas,
        seed=st.sampled_from((0, 1, 7, 2**31 - 1)),
    )


@st.composite
def transitions(draw: st.DrawFn, max_rows: int = 20) -> dict[str, Any]:
    """Consecutive steps as numpy columns under `from_data`'s keys. Observations may be dicts."""
    flags = draw(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=max_rows))
    terminated, truncated = np.array(flags).T
    return draw(schemas).rows(np.arange(len(flags)), terminated, truncated)


def episodes(*lengths: int) -> tuple[Add, ...]:
    """Episodes of these lengths, which end in each way in turn."""
    return tuple(Add(length, ENDS[1 + i % 3]) for i, length in enumerate(lengths))


def fill_sweep(capacities: Sequence[int] = (2, 3, 8)) -> list[History]:
    """Every position of the write head, before and after wrapping, and after a reset."""
    used: tuple[Step, ...] = (*episodes(2, 2), Read(), Reset())
    return [
        History(capacity, (*before, Add(rows)), WIDE)
        for before in ((), used)
        for capacity in capacities
        for rows in range(1, 2 * capacity + 2)
    ]


def stale_sweep(horizon: int = 1) -> list[History]:
    """After a read, other rows bring the buffer back to the same length and write position."""
    first: tuple[Step, ...] = (*episodes(2, 2), Add(4), Read())
    second = (Add(3, "truncated"), Add(5))
    reset: tuple[Step, ...] = (Reset(),)
    writes: list[tuple[Step, ...]] = [second, (Extend(second),)]
    return [
        History(capacity, first + between + again, WIDE, horizon=horizon)
        for (capacity, between), again in product(((8, ()), (8, reset), (12, reset)), writes)
    ]


def short_sweep() -> list[History]:
    """Episodes of one step at the start, in the middle and in runs, added singly and at once."""
    lengths = (1, 2), (2, 1, 2), (1, 5, 1), (2, 1, 1, 1, 1, 5), (*[1] * 19, 2)
    runs = [(*episodes(*each), Add(3)) for each in lengths]
    writes: list[tuple[Step, ...]] = [*runs, *((Extend(each),) for each in runs)]
    return [History(16, steps, WIDE, horizon=3) for steps in writes]


def schema_sweep() -> list[History]:
    """Each dtype, shape, depth and layout once, wrapped and with every kind of ending."""
    schemas = [
        *(
            replace(WIDE, obs_dtype=dtype, obs_depth=depth)
            for dtype in OBS_DTYPES
            for depth in (0, 2)
        ),
        *(replace(WIDE, obs_shape=shape, obs_depth=1) for shape in OBS_SHAPES),
        *(replace(WIDE, obs_shape=shape) for shape in OBS_SHAPES),
        *(replace(WIDE, act_dtype=dtype, act_shape=shape) for dtype, shape in ACTIONS),
        replace(WIDE, rew_dtype="float32"),
        *LAID_OUT,
    ]
    return [History(8, (*episodes(3, 2, 3), Read(), Add(3)), schema) for schema in schemas]


def long_sweep() -> list[History]:
    """Many wraps, long episodes, and indices past 8 bits."""
    return [
        History(5, (*episodes(*[3, 4, 6] * 8), Read(), Add(2)), WIDE),
        History(
            300, (*episodes(260, 9), Read(), *episodes(*[2, 5, 14] * 9, 130, 40), Add(35)), WIDE
        ),
    ]


def extend_sweep() -> list[History]:
    """Each size of a bulk write at each position of the head, then a long one."""
    return [
        *(
            History(4, (*[Add()] * before, Extend((Add(rows),))), WIDE, horizon=2)
            for before, rows in product(range(6), range(1, 11))
        ),
        History(700, (Extend((Add(300, "truncated"), Add(290))),), WIDE, horizon=5, gamma=0.99),
        History(4, (Extend(episodes(7)), Extend(episodes(2))), WIDE, horizon=2),
    ]


def bulk_sweep() -> list[History]:
    """Bulk writes and what follows them, then whole datasets."""
    extended = [replace(each, steps=(*each.steps, Add())) for each in extend_sweep()]
    extended += [History(5, (Extend(episodes(2, 2)),), schema) for schema in LAID_OUT]
    shapes = [(Add(3),), (*episodes(2, 3), Add(2)), episodes(3, 4), episodes(1, 1, 2, 1)]
    whole = [
        History(len(write(runs).ends()), (write(runs), *after), WIDE, horizon=horizon)
        for write, runs, after, horizon in product((Load, Extend), shapes, ((), (Add(2),)), (2, 3))
    ]
    nothing = [History(3, (*[Add()] * rows, Extend(()), Add()), horizon=2) for rows in (0, 2, 4)]
    return [*extended, *whole, *nothing, *stale_sweep(2), History(1, (Load(episodes(1)),), WIDE)]


def odd_rows(flawed: bool) -> list[OddRow]:
    """Rows that a column cannot take as they are: a value that does not fit, or a flaw."""
    if flawed:
        return [
            OddRow(
                History(3, (Add(rows),), Schema(obs_shape=(3,), obs_depth=depth)),
                key,
                flaw=flaw,
                bulk=bulk,
            )
            for bulk, depth, rows in product((False, True), (0, 2), (2, 4))
            for key in ("obs", "obs_next", "act", "rew")
            for flaw in ("longer", "shorter", "missing", "text")
            if flaw != "shorter" or key.startswith("obs")
        ]
    misfits = [
        ("int64", "1.9", "float64"),
        ("int64", "nan", "float64"),
        ("float32", "0.1", "float64"),
        ("float32", "1e300", "float64"),
        ("float32", "-inf", "float64"),
        ("float32", "nan", "float32"),
        ("float16", "70000", "float32"),
        ("float64", str(2**53 + 1), "int64"),
        ("float64", str(2**53 + 3), "int64"),
        ("uint8", "-1", "int8"),
        ("int8", "255", "uint8"),
        ("uint8", "256", "int64"),
        ("bool", "2", "int64"),
        ("float32", "3", "int64"),
    ]
    return [
        OddRow(History(3, (Add(2),), _with_dtype(key, column)), key, value, dtype, bulk=bulk)
        for bulk, key in product((False, True), ("obs", "obs_next", "rew"))
        for column, value, dtype in misfits
        if key != "rew" or column in ("int64", "float32")
    ]


def odd_rows_with_room() -> list[OddRow]:
    """Both sorts of odd row, for a buffer whose length shows whether they were stored."""
    return [
        replace(odd, history=replace(odd.history, capacity=8, steps=(Add(2),)))
        for odd in (*odd_rows(flawed=True), *odd_rows(flawed=False))
    ]


def _with_dtype(key: str, dtype: str) -> Schema:
    return Schema(rew_dtype=dtype) if key == "rew" else Schema(obs_dtype=dtype)
