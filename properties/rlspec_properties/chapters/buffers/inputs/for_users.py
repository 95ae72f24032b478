"""Inputs for a user's own Hypothesis tests of a buffer or a learner."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from rlspec_properties.chapters.buffers.inputs.cases import History
from rlspec_properties.chapters.buffers.inputs.schema import Schema
from rlspec_properties.chapters.buffers.inputs.steps import Add, Extend, Load, Read, Reset, flags_of
from rlspec_properties.chapters.buffers.inputs.strategies import schemas
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import select

Operation = Literal["add", "extend", "load", "read", "reset"]


def transitions(
    max_rows: int = 20,
    *,
    min_rows: int = 1,
    obs_shape: Sequence[int] | None = None,
    obs_dtype: DTypeLike | None = None,
    act_shape: Sequence[int] | None = None,
    act_dtype: DTypeLike | None = None,
    max_action: float = 1.0,
    action_count: int = 4,
) -> st.SearchStrategy[dict[str, Any]]:
    """Consecutive steps, as numpy columns under the keys of `ReplayBuffer.from_data`.

    Within an episode, each row's `obs_next` is the next row's `obs`. A column with a given shape
    is float32, unless its dtype is given too. What is not given is drawn, and observations with
    neither a shape nor a dtype may be nested dicts.

    Args:
        max_rows: The most rows.
        min_rows: The fewest rows.
        obs_shape: The shape of one observation.
        obs_dtype: The dtype of the observations.
        act_shape: The shape of one action, which is `()` for a scalar.
        act_dtype: The dtype of the actions.
        max_action: Actions that are floats lie within ± this bound.
        action_count: Other actions are whole numbers from 0 to below this count.
    """
    if not 1 <= min_rows <= max_rows:
        raise ValueError(f"expected 1 <= min_rows <= max_rows, got {min_rows} and {max_rows}")
    if not (max_action > 0 and action_count > 0):
        raise ValueError("max_action and action_count must be above 0")
    given = _given_fields("obs", obs_shape, obs_dtype) | _given_fields("act", act_shape, act_dtype)
    if obs_shape is not None or obs_dtype is not None:
        given["obs_depth"] = 0

    def build(schema: Schema, flags: list[tuple[bool, bool]]) -> dict[str, Any]:
        terminated, truncated = np.array(flags).T
        rows = replace(schema, **given).rows(np.arange(len(flags)), terminated, truncated)
        return {**rows, "act": _within_bounds(rows["act"], max_action, action_count)}

    flags_of_a_row = st.tuples(st.booleans(), st.booleans())
    return st.builds(
        build, schemas(), st.lists(flags_of_a_row, min_size=min_rows, max_size=max_rows)
    )


def operations(history: History) -> Iterator[tuple[Operation, Any]]:
    """Yield the calls that a history of one environment stands for, each with its argument.

    "add" comes with one row. "extend" and "load" come with the columns of several rows, and "read"
    and "reset" with `None`. The first element of a row's `act` is its number, counted from 0.
    """
    if history.envs is not None:
        raise ValueError("operations takes the history of one environment: leave out envs=True")
    written = 0
    for step in history.steps:
        if isinstance(step, Read | Reset):
            yield "read" if isinstance(step, Read) else "reset", None
            continue
        if not isinstance(step, Add | Extend):
            raise ValueError(f"operations has no call for the step {step!r}")
        ends = step.ends()
        terminated, truncated = flags_of(ends)
        rows = history.schema.rows(np.arange(written, written + len(ends)), terminated, truncated)
        written += len(ends)
        if isinstance(step, Add):
            yield from (("add", select(rows, position)) for position in range(len(ends)))
        else:
            yield "load" if isinstance(step, Load) else "extend", rows


def _given_fields(key: str, shape: Sequence[int] | None, dtype: DTypeLike | None) -> dict[str, Any]:
    """Return the fields of a `Schema` that the caller has fixed for one column."""
    fields: dict[str, Any] = {}
    if shape is not None:
        if not isinstance(shape, Sequence) or min(shape, default=1) < 1:
            raise ValueError(f"{key}_shape must be a tuple of sizes above 0, got {shape!r}")
        fields = {f"{key}_shape": tuple(shape), f"{key}_dtype": "float32"}
    if dtype is not None:
        if np.dtype(dtype).kind not in "biuf":
            raise ValueError(f"{key}_dtype must hold real numbers or booleans, got {dtype!r}")
        fields[f"{key}_dtype"] = np.dtype(dtype).name
    return fields


def _within_bounds(act: Array, max_action: float, action_count: int) -> Array:
    if act.dtype.kind != "f":
        return np.asarray(act.astype(np.int64) % action_count, act.dtype)
    return np.asarray(max_action * np.sin(act), act.dtype)
