"""Judging bulk writes, and keeping their defects out of the rules that only make use of them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from rlspec_properties.chapters.buffers.comparing.rows import (
    expect_holds,
    expect_inputs_isolated,
    expect_ordered,
)
from rlspec_properties.chapters.buffers.comparing.targets import (
    expect_targets,
    unless_sums_are_wrong,
)
from rlspec_properties.chapters.buffers.comparing.windows import (
    expect_drawn_as_declared,
    expect_windows,
)
from rlspec_properties.chapters.buffers.driving.driver import BufferDriver
from rlspec_properties.chapters.buffers.driving.fitting import with_operations
from rlspec_properties.chapters.buffers.inputs.cases import History
from rlspec_properties.chapters.buffers.inputs.steps import Churn, Extend, Prioritize
from rlspec_properties.core.verdicts import (
    AdapterError,
    Hidden,
    Raised,
    Unsupported,
    Violation,
    after,
    precondition,
    unless_broken,
)

RACE = "rows are mixed up on two threads"  # the kind of `buffer.bulk-threads`, on any device


def has_bulk_write(history: History) -> bool:
    return any(isinstance(step, Extend) for step in history.steps)


def expect_like_single_adds(subject: BufferDriver, history: History) -> None:
    """All that `buffer.bulk` asks of this history."""

    def one_by_one() -> None:
        if subject.fills_once:
            return
        singly = history.one_by_one()
        _expect_everything(subject, singly)
        # Eviction may hide a fault of add.
        _expect_everything(subject, replace(singly, capacity=max(singly.length(), singly.capacity)))

    with _unless_writes_race(subject, history), unless_broken(one_by_one):
        _expect_everything(subject, history)


@contextmanager
def unless_bulk_is_broken(subject: BufferDriver, history: History) -> Iterator[None]:
    """What goes wrong in here is put down to the history's bulk writes, if those are broken.

    Their failure then replaces whatever followed from it, in a precondition too.
    """
    noted_before = len(Hidden.noted)
    try:
        yield
    except (Violation, Hidden):
        if cause := _bulk_failure(subject, history):
            del Hidden.noted[noted_before:]
            raise Hidden(cause) from cause
        raise


def _bulk_failure(subject: BufferDriver, history: History) -> Violation | None:
    if subject.fills_once or not has_bulk_write(history):
        return None
    writes = tuple(step for step in history.steps if not isinstance(step, Prioritize | Churn))
    noted_before = len(Hidden.noted)
    try:
        with suppress(AdapterError), after(f"these writes, which break buffer.bulk ({history})"):
            expect_like_single_adds(subject, replace(history, steps=writes))
    except Violation as failure:
        failure.others = []  # one kind is enough, and `buffer.bulk` need not meet all of them
        return failure
    except Unsupported as reason:
        if isinstance(reason, Hidden) and reason.violation.kind == RACE:
            return reason.violation
    finally:
        del Hidden.noted[noted_before:]
    return None


@contextmanager
def _unless_writes_race(subject: BufferDriver, history: History) -> Iterator[None]:
    """A GPU writes on many threads, so a write past the capacity is `buffer.bulk-threads` there."""
    try:
        yield
    except Violation as failure:
        in_portions = with_operations(history, subject.offers, refused=("overfull",))
        if subject.device == "cpu" or in_portions == history or isinstance(failure, Raised):
            raise
        without_race = _kinds_in(subject, in_portions) | _kinds_in(subject.on_cpu(), history)
        if failure.kinds() & without_race:
            raise
        with precondition(), after("a write past the capacity, on the device", RACE):
            raise


def _kinds_in(subject: BufferDriver, history: History) -> set[str]:
    """The kinds of failure that this history shows."""
    try:
        with suppress(Unsupported):
            _expect_everything(subject, history)
    except Violation as failure:
        return failure.kinds()
    return set()


def _expect_everything(subject: BufferDriver, history: History) -> None:
    """Play a history, and check all that can be read."""
    run = subject.start(history)
    for step in history.steps[:-1]:
        run.play(step)
        if run.reads:
            expect_holds(run)
    run.play(*history.steps[-1:])
    if run.reads:
        expect_holds(run, every_way=True)
        if not run.model.drawable():
            return
        if subject.offers("ordered"):
            expect_ordered(run)
    if run.has_targets:
        with unless_sums_are_wrong(subject, history):
            expect_targets(run)
    if run.window_reads:
        expect_windows(subject, run)
        expect_drawn_as_declared(run, min(run.enough_draws(), 600))
    if run.reads:
        expect_inputs_isolated(run)
