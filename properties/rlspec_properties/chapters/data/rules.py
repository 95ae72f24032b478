"""What a dataset must be. Every check is exact: none guesses from the size of a jump."""

from collections.abc import Sequence

import numpy as np

from rlspec_properties.chapters.data.record import Array, Dataset, Flags, Steps
from rlspec_properties.core.results import Level
from rlspec_properties.core.rule import record_rule
from rlspec_properties.core.verdicts import Unsupported, Violation, separately

SHOWN = 5
ENOUGH_TERMINALS = 3  # two episodes of one length are too often chance


@record_rule("data.columns", Level.MUST)
def columns(dataset: Dataset) -> int:
    """Every column has one entry for each row, `infos/*` included. A Minari episode has one
    observation more than it has steps.

    Source: the formats of D4RL and Minari.
    """
    uneven = {
        part: counts for part, counts in dataset.row_counts.items() if len({*counts.values()}) > 1
    }
    for part, counts in uneven.items():
        usual = max(counts.values(), key=[*counts.values()].count)
        odd = [f"{key!r} has {count:,}" for key, count in counts.items() if count != usual]
        others = f", the first of {len(uneven):,} such episodes" if len(uneven) > 1 else ""
        raise Violation(
            f"columns differ in length in {part}{others}",
            f"{usual:,} rows in each",
            ", ".join(odd[:SHOWN]),
            "unequal columns",
        )
    return len(_steps(dataset).rewards)


@record_rule("data.finite", Level.MUST)
def finite(dataset: Dataset) -> int:
    """No observation, action, reward or flag is NaN or infinite.

    Source: one such number spreads through every weight in one update.
    """
    with separately() as part:
        for key, array in dataset.arrays.items():
            with part:
                if array.dtype.kind == "f":
                    bad = _in_any_place(~np.isfinite(array))
                    _expect_none(bad, f"{key!r} holds NaN or infinity", f"not finite: {key}")
    return max(map(len, dataset.arrays.values()))


@record_rule("data.next-observation", Level.MUST)
def next_observation(dataset: Dataset) -> int:
    """Within an episode, a row's next observation is the following row's observation.

    Source: the format of D4RL; n-step returns and slices rely on it.
    """
    steps = _steps(dataset)
    if not steps.observations:
        raise Unsupported("the file has no next observations")
    within = ~(steps.terminated | steps.truncated)[:-1]
    _expect_none(
        _resets(steps)[:-1] & within,
        "a next observation is not the following row's, and no flag ends the episode there",
        "broken chain",
        "If these are time limits that the file does not flag, pass --time-limit N.",
    )
    if not within.any():
        raise Unsupported("every row ends an episode")
    return int(within.sum())


@record_rule("data.terminal-runs", Level.SHOULD)
def terminal_runs(dataset: Dataset) -> int:
    """No terminal is followed by another, unless the file shows that each ends an episode.

    Source: D4RL's antmaze flags every step at the goal; d3rlpy's CartPole flags the last two rows.
    """
    steps = _steps(dataset)
    if dataset.terminals == "goal":
        raise Unsupported("the terminals are said to mark a goal")
    ends = _resets(steps) | steps.truncated if steps.stated_ends is None else steps.stated_ends
    pairs = steps.flagged[:-1] & steps.flagged[1:]
    _expect_none(
        pairs & ~(ends[:-1] & ends[1:]),
        "a terminal is followed at once by another",
        "terminals in a run",
        "They may be doubled, be episodes of one step, or mark a goal (pass --terminals goal).",
    )
    return len(steps.flagged)


@record_rule("data.terminal-lengths", Level.SHOULD)
def terminal_lengths(dataset: Dataset) -> int:
    """Three or more terminals do not all fall at the greatest length of an episode, which is how a
    time limit looks when it is stored as a termination.

    Source: Pardo et al., arXiv:1712.00378.
    """
    steps = _steps(dataset)
    if dataset.terminals == "termination":
        raise Unsupported("the terminals are said to be terminations")
    lengths = steps.lengths[steps.terminated[steps.last_rows]]
    if len(lengths) >= ENOUGH_TERMINALS and (lengths == steps.lengths.max()).all():
        _expect_none(
            steps.terminated,
            f"every terminal falls on step {lengths[0]} of its episode, and none runs longer",
            "terminals at one length",
            "Pass --terminals truncation if that is a time limit, or --terminals termination.",
        )
    return len(steps.terminated)


@record_rule("data.tail", Level.SHOULD)
def tail(dataset: Dataset) -> int:
    """The last row of a file, and of each Minari episode, is flagged as terminated or truncated.

    Source: d3rlpy's `MDPDataset` silently drops the rows after the last flag.
    """
    steps = _steps(dataset)
    if dataset.unflagged:
        rows = steps.lengths[np.isin(steps.last_rows, dataset.unflagged)].sum()
        what = f"no flag closes an episode, which leaves {rows:,} of the rows in an open one"
        raise Violation(what, "a flag", _listed(dataset.unflagged), "unflagged tail")
    return len(steps.rewards)


@record_rule("data.action-bounds", Level.SHOULD)
def action_bounds(dataset: Dataset) -> int:
    """Actions lie within the bounds that the dataset, or its user, declares.

    Source: a policy that ends in tanh cannot clone an action beyond its bounds.
    """
    steps = _steps(dataset)
    if not dataset.action_bounds:
        raise Unsupported("the file declares no bounds; pass --max-action X")
    with separately() as part, np.errstate(over="ignore"):
        for key, bounds in dataset.action_bounds.items():
            with part:
                actions = steps.actions[key]
                precision = actions.dtype if actions.dtype == np.float16 else np.float32
                actions, low, high = (x.astype(precision, copy=False) for x in (actions, *bounds))
                what = f"{key!r} leaves its bounds, {low.min():g} to {high.max():g}"
                outside = _in_any_place((actions < low) | (actions > high))
                _expect_none(outside, what, f"out of bounds: {key}")
    return len(steps.rewards)


def _steps(dataset: Dataset) -> Steps:
    if dataset.steps is None:
        raise Unsupported("hidden by another failure: unequal columns")
    return dataset.steps


def _resets(steps: Steps) -> Flags:
    """Whether each row's next observation shows that the following row does not continue it."""
    differs = np.zeros(len(steps.rewards), bool)
    differs[-1] = True
    for obs, obs_next in steps.observations:
        # One column may be stored more narrowly than the other. NaN is `data.finite`'s to report.
        narrow = min(obs.dtype, obs_next.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(all="ignore"):
            left, right = (
                obs_next[:-1].astype(narrow, copy=False),
                obs[1:].astype(narrow, copy=False),
            )
        differs[:-1] |= _in_any_place((left < right) | (left > right))
    return differs


def _in_any_place(mask: Array) -> Flags:
    return np.asarray(mask.any(tuple(range(1, mask.ndim))))


def _expect_none(wrong: Flags, what: str, kind: str, advice: str = "") -> None:
    if wrong.any():
        violation = Violation(what, "no such row", _listed(np.flatnonzero(wrong)), kind)
        raise violation.remark(advice) if advice else violation


def _listed(rows: Sequence[int] | Array) -> str:
    first = ", ".join(map(str, rows[:SHOWN]))
    if len(rows) == 1:
        return f"1 row: {first}"
    return f"{len(rows):,} rows: {first}{', ...' if len(rows) > SHOWN else ''}"
