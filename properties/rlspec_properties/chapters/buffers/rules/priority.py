"""What priorities must do to draws and weights."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from hypothesis import strategies as st

from rlspec_properties.chapters.buffers.comparing.bulk import unless_bulk_is_broken
from rlspec_properties.chapters.buffers.comparing.weights import (
    draw,
    expect_frequencies,
    expect_priorities,
    expect_weights,
)
from rlspec_properties.chapters.buffers.driving.driver import BufferDriver
from rlspec_properties.chapters.buffers.driving.run import Run
from rlspec_properties.chapters.buffers.inputs.cases import Draws, History
from rlspec_properties.chapters.buffers.inputs.corners import SPREAD
from rlspec_properties.chapters.buffers.inputs.steps import (
    Add,
    Churn,
    Extend,
    Prioritize,
    Reset,
    Step,
)
from rlspec_properties.chapters.buffers.inputs.strategies import (
    PRIORITIES_OF_ALL,
    PRIORITIES_OF_SOME,
    draws,
    prioritized,
    with_fields,
)
from rlspec_properties.chapters.buffers.protocol import PriorityAdapter
from rlspec_properties.core.results import Level
from rlspec_properties.core.rule import Inputs, rule
from rlspec_properties.core.verdicts import (
    NotOffered,
    Unsupported,
    after,
    precondition,
    unless_broken,
)

WRITES = st.lists(
    st.builds(Add, st.integers(1, 6)).flatmap(lambda add: st.sampled_from((add, Extend((add,))))),
    min_size=1,
    max_size=2,
)
SCALED = st.builds(
    lambda step, scale: Prioritize(tuple(scale * each for each in step.values)),
    PRIORITIES_OF_ALL,
    st.sampled_from((1, 1, 2**-4, 2**-11, 2**20)),
)
REPEATED = (3.0, 24.0, 11.0)  # for one row, in one update
SIGNED = PRIORITIES_OF_ALL.map(lambda step: Prioritize((-2 * max(step.values), *step.values)))


def filled(
    capacity: int, rows: int, *steps: Step, alpha: float = 0.5, beta: float = 0.4
) -> History:
    return History(capacity, (Add(rows), *steps), alpha=alpha, beta=beta)


# The least priority rises; priorities near ε; and exponents at their ends, short of a refused 0.
EXTREMES = [
    filled(5, 7, SPREAD, Prioritize((3.0, 8.0, 5.0)), alpha=1, beta=1),
    filled(8, 5, Prioritize((0.002, 0.001, 0.004))),
    filled(100_000, 40, SPREAD),
    filled(4, 3, SPREAD, alpha=0.01),
    filled(4, 3, SPREAD, beta=0.01),
]


def expect_after(run: Run, control: Sequence[Step], event: str, kind: str) -> None:
    """Wrong priorities are the fault of `event`, unless the steps of `control` give them too."""

    def without_it() -> None:
        plain = Run(run.driver, run.history).play(*control)
        if plain.model.drawable():
            expect_priorities(plain)
            expect_frequencies(plain, 4096, 4)  # a mild tilt must not slip by here and show there

    with unless_broken(without_it), after(event, kind):
        expect_priorities(run)


def plainly(run: Run) -> list[Step]:
    """Steps that give as many rows the same priorities, with one update of them all."""
    priorities = tuple(run.model.ranked().of.values())
    return [Add(len(priorities) + run.model.held_back, "truncated"), Prioritize(priorities)]


def require_priority_last(history: History) -> None:
    """Shrinking may leave a history whose priorities are those of new rows."""
    if not isinstance(history.steps[-1] if history.steps else None, Prioritize):
        raise Unsupported("it ends with no update")


@rule(
    "priority.frequencies",
    Level.MUST,
    Inputs(
        draws(Draws, prioritized(SCALED), (1, 150), (3, 100), (1024, 2), (1024, 2), (4096, 4)),
        [*(Draws(each, 4096, 4) for each in EXTREMES), Draws(EXTREMES[0], 1, 200)],
        share=0.16,
    ),
    PriorityAdapter,
)
def frequencies(subject: BufferDriver, case: Draws) -> None:
    """A row is drawn in proportion to its mass, (priority + ε)^α, in samples of any size. Draws
    may be independent or stratified. A sound buffer fails this less than once in a million runs.

    Source: Schaul et al., arXiv:1511.05952, equation 1.
    """
    require_priority_last(case.history)
    expect_frequencies(subject.play(case.history), case.count, case.calls)


@rule("priority.weights", Level.MUST, Inputs(prioritized(SCALED), EXTREMES, 0.2), PriorityAdapter)
def weights(subject: BufferDriver, history: History) -> None:
    """A row's weight is (N·P)^−β, where P is its chance, over the largest such weight in the
    buffer or in the sample, as the library documents.

    Source: Schaul et al., section 3.4.
    """
    require_priority_last(history)
    run = subject.play(history)
    for count in (16 * len(run.model.live()), 1, 2, 2, 3):
        expect_weights(run, *draw(run, count))


@rule(
    "priority.new-row",
    Level.MUST,
    Inputs(
        prioritized(st.lists(PRIORITIES_OF_ALL, max_size=1), WRITES),
        [  # The maximum is below 1, or is overwritten.
            filled(8, 5, Prioritize((0.25, 0.5)), Add()),
            filled(5, 5, Prioritize((16.0, 4.0, 2.0, 3.0, 2.0)), Add()),
        ],
        share=0.25,
    ),
    PriorityAdapter,
)
def new_row(subject: BufferDriver, history: History) -> None:
    """A new row gets the largest priority, of all time or in the buffer, as the library documents.
    So does a row that overwrites another, which keeps nothing of the old one's, and a row that has
    waited for its n-step window.

    Source: Schaul et al., algorithm 1; TorchRL PR 3925.
    """
    with unless_bulk_is_broken(subject, history):
        run = subject.play(history)
        expect_after(run, plainly(run), "new rows came", "a new row lacks the largest priority")


@rule(
    "priority.update",
    Level.MUST,
    Inputs(prioritized(PRIORITIES_OF_SOME), share=0.2),
    PriorityAdapter,
)
def update(subject: BufferDriver, history: History) -> None:
    """An update gives each row that it names its own priority, in whatever order it names them,
    and touches no other row.

    Source: Schaul et al., algorithm 1.
    """
    run = subject.play(history)
    expect_after(run, plainly(run), "an update of some rows", "an update reaches the wrong rows")


@rule("priority.repeated", Level.MUST, Inputs(prioritized(), share=0.08), PriorityAdapter)
def repeated(subject: BufferDriver, history: History) -> None:
    """An index that an update repeats takes one of the priorities given for it. Where samples are
    drawn with replacement, most updates repeat one.

    Source: Schaul et al., algorithm 1.
    """
    if not subject.declared.replacement:
        raise NotOffered("draws without replacement, so no update repeats an index")
    run = subject.play(history)
    once, thrice = run.model.drawable()[0], run.model.drawable()[-1]
    if once == thrice:
        raise Unsupported("too few rows")
    if subject.declared.updates_last_sample:
        thrice = _repeat_in_a_sample(run)
    else:
        rows = [thrice, once, thrice, thrice]
        with precondition():
            index = run.locate(rows)
        run.update(rows, index, [3.0, 5.0, 24.0, 11.0])
    run.model.ranked().leave_open(thrice, REPEATED)
    event = f"one update gave row {thrice} the priorities 3, 24 and 11, of which none fits"
    expect_after(run, plainly(run), event, "a repeated index takes none of its priorities")


def _repeat_in_a_sample(run: Run) -> int:
    """Give the row that a sample has most often the priorities of `REPEATED`, and return it."""
    with precondition():
        sample = run.sample_for_update(3 * len(run.model.live()))
        rows: list[int] = run.ids("sample", sample).tolist()
    row = max(rows, key=rows.count)
    if rows.count(row) < len(REPEATED):
        raise Unsupported("no sample repeats a row often enough")
    in_turn, current = cycle(REPEATED), run.model.ranked().of
    run.update(rows, sample["index"], [next(in_turn) if x == row else current[x] for x in rows])
    return row


@rule(
    "priority.absolute", Level.MUST, Inputs(prioritized(SIGNED, Add()), share=0.1), PriorityAdapter
)
def absolute(subject: BufferDriver, history: History) -> None:
    """Where a library takes signed errors, a negative one counts as its absolute value, also
    towards the largest priority.

    Source: Tianshou's `update_weight`.
    """
    if not subject.declared.absolute:
        raise NotOffered("takes no signed errors")
    unsigned = tuple(
        replace(step, values=tuple(map(abs, step.values))) if isinstance(step, Prioritize) else step
        for step in history.steps
    )
    run = subject.play(history)
    expect_after(run, unsigned, "an update with negative priorities", "a sign matters")


@rule(
    "priority.reset",
    Level.MUST,
    Inputs(
        prioritized(
            SCALED,
            Reset(),
            Add(4, "truncated"),
            st.lists(PRIORITIES_OF_SOME | st.just(Add()), max_size=2),
        ),
        [filled(8, 5, Prioritize((16.0, 0.125)), Reset(), Add(3), Prioritize((2.0,), (0,)))],
        share=0.15,
    ),
    PriorityAdapter,
)
def reset(subject: BufferDriver, history: History) -> None:
    """A reset clears the priorities: no old slot is drawn, and neither the old least mass nor the
    old largest priority shows in the rows that follow.

    Source: this specification.
    """
    subject.offered("reset")
    if Reset() not in history.steps:
        raise Unsupported("there is no reset")
    since = history.steps[history.steps.index(Reset()) + 1 :]
    with unless_broken(lambda: new_row(subject, replace(history, steps=since))):
        expect_after(subject.play(history), since, "a reset", "priorities outlive a reset")


@rule(
    "priority.drift",
    Level.SHOULD,
    Inputs(
        with_fields(
            prioritized(st.builds(Churn, st.integers(30, 60), st.sampled_from((1e20, 1e9)))),
            alpha=1.0,
        ),
        [filled(6, 6, Churn(40, 1e20), alpha=1)],
        share=0.06,
    ),
    PriorityAdapter,
)
def drift(subject: BufferDriver, history: History) -> None:
    """After many updates, of very different sizes, draws and weights follow the priorities as they
    are now. A sum that is kept by adding differences loses the small ones for good.

    Source: this specification.
    """
    run = subject.play(history)
    expect_after(run, plainly(run), "many updates", "the sums drift")
