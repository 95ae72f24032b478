"""What a prioritised buffer does with priorities at the edge of its range, and past it."""

from contextlib import suppress
from typing import get_args, get_type_hints

import numpy as np
from hypothesis import strategies as st

from rlspec_properties.chapters.buffers.comparing.weights import draw, expect_priorities
from rlspec_properties.chapters.buffers.driving.driver import BufferDriver
from rlspec_properties.chapters.buffers.driving.run import Run
from rlspec_properties.chapters.buffers.inputs.cases import History, OddUpdate
from rlspec_properties.chapters.buffers.inputs.steps import Add, Prioritize, Reset
from rlspec_properties.chapters.buffers.inputs.strategies import EXPONENTS
from rlspec_properties.chapters.buffers.protocol import PriorityAdapter
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.results import Level
from rlspec_properties.core.rule import Inputs, rule
from rlspec_properties.core.verdicts import Raised, Unsupported, Violation, after, precondition

MILD = Prioritize((2.0, 1.5, 3.0, 2.5, 1.25))
DRAWS = 128  # for each row. One with a quarter of the mean mass is missed with probability 1e-14
ODD_PRIORITIES = {"negative": [-3.0, 1.0, 2.0], "nan": [np.nan, 1.0, 2.0], "short": [1.0, 2.0]}
FLAWS = get_args(get_type_hints(OddUpdate)["flaw"])
FILLED = st.builds(
    lambda rows, room, alpha, beta: History(rows + room, (Add(rows), MILD), alpha=alpha, beta=beta),
    st.integers(5, 12),
    st.integers(0, 4),
    EXPONENTS,
    EXPONENTS,
)
PLAIN = History(8, (Add(6), MILD), alpha=0.5, beta=0.4)


def expect_usable(run: Run) -> tuple[Array, Array]:
    """Draws give live rows, with weights that a loss can be multiplied by."""
    size = len(run.model.live())
    count = run.sample_size(2 * DRAWS * size)
    samples = [draw(run, count) for _ in range(0, 2 * DRAWS * size, count)]
    for ranks, weights in samples:
        for at in np.flatnonzero(~(np.isfinite(weights) & (weights > 0))):
            what = f"sample gave row {run.model.live()[ranks[at]]} a weight that is of no use"
            raise Violation(what, "a finite weight above 0", weights[at], "unusable weight")
    return np.concatenate([ranks for ranks, _ in samples]), samples[0][1]


def expect_unharmed(run: Run, untouched: list[int]) -> None:
    """The rows that the update had no priority for are drawn, and weighted as before."""
    ranks, weights = expect_usable(run)
    live, model = run.model.live(), run.model.ranked()
    for row in sorted(set(untouched) - {live[rank] for rank in set(ranks.tolist())}):
        raise Violation(f"row {row} is no longer drawn", "its share of the draws", "none")
    ranks = ranks[: len(weights)]
    kept = np.isin(np.array(live)[ranks], untouched)
    ratios = weights[kept] / model.weights(ranks[kept]) if kept.any() else np.ones(1)
    if ratios.max() > ratios.min() * (1 + 2 * model.tolerance()):
        what = "rows that were given no priority changed their weights against each other"
        raise Violation(what, "no change", f"a factor of {ratios.max() / ratios.min():.4g}")


@rule("priority.zero", Level.MUST, Inputs(FILLED, share=0.06), PriorityAdapter)
def zero(subject: BufferDriver, history: History) -> None:
    """A priority of 0 is refused, or keeps every weight finite and above 0, even when all rows
    have it. A learner that fits a row exactly gives it that priority.

    Source: Schaul et al., section 3.3, whose ε is there for this.
    """
    run = subject.play(history)
    with precondition():
        expect_usable(run)
        run.locate(rows := run.model.drawable())
    for zeroed, which in ((rows[:1], "one row"), (rows, "every row")):
        try:
            run.set_priorities(dict.fromkeys(zeroed, 0.0))
        except Raised:
            return
        with after(f"{which} got priority 0", "a priority of 0 spoils the draws"):
            expect_usable(run)


@rule(
    "priority.odd-update",
    Level.SHOULD,
    Inputs(
        st.builds(OddUpdate, FILLED, st.sampled_from(FLAWS)),
        [OddUpdate(PLAIN, flaw) for flaw in FLAWS],
        share=0.2,
    ),
    PriorityAdapter,
)
def odd_update(subject: BufferDriver, case: OddUpdate) -> None:
    """An update with a negative priority, a NaN, too few priorities, or an index that holds no row
    since a reset, raises or does no harm. Either way, later draws give live rows with finite
    weights, and the rows that it gave no priority keep theirs.

    Source: this specification.
    """
    run = subject.play(case.history)
    with precondition():
        expect_priorities(run)
    if len(run.model.drawable()) < 4:
        raise Unsupported("too few rows to leave one out of the update")
    update = _update_last_sample if subject.declared.updates_last_sample else _update_by_index
    touched = update(run, case.flaw)
    with after("that update", f"harmed by an odd update: {case.flaw}"):
        expect_unharmed(run, [row for row in run.model.drawable() if row not in touched])
        expect_usable(run.play(Add()))


def _update_by_index(run: Run, flaw: str) -> list[int]:
    """Make the odd update, and return the rows that it had a priority for."""
    with precondition():
        every = run.locate(rows := run.model.drawable())
    if flaw == "stale":
        if not run.driver.offers("reset"):
            raise Unsupported("offers no reset")
        with precondition():
            expect_priorities(run.play(Reset(), Add(2), MILD))
        index, values, touched = every[-1:], [3.0], []
    else:
        values = ODD_PRIORITIES[flaw]
        index, touched = every if flaw == "short" else every[:3], rows[: len(values)]
    with suppress(Raised):
        run.driver.call(run.buffer.update, index, np.array(values))
    return touched


def _update_last_sample(run: Run, flaw: str) -> list[int]:
    """The same for a buffer that takes an update of its last sample alone."""
    if flaw == "stale":
        raise Unsupported("takes no index from an earlier sample")
    with precondition():
        sample = run.sample_for_update(3)
        rows: list[int] = run.ids("sample", sample).tolist()
    values = ODD_PRIORITIES[flaw]
    try:
        run.driver.call(run.buffer.update, sample["index"].copy(), np.array(values))
    except Raised:
        with suppress(Raised):  # it may still be waiting for that update, or may not
            run.update(rows, sample["index"], [run.model.ranked().of[row] for row in rows])
    return rows[: len(values)]
