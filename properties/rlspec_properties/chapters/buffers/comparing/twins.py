"""Saving a buffer, and loading it into a twin that should then behave as it does."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rlspec_properties.chapters.buffers.comparing.behaviour import (
    ASPECTS,
    BEYOND_ROWS,
    expect_same,
    observe,
)
from rlspec_properties.chapters.buffers.driving.driver import BufferDriver
from rlspec_properties.chapters.buffers.driving.numbers import numbers_in
from rlspec_properties.chapters.buffers.driving.run import Run
from rlspec_properties.chapters.buffers.inputs.cases import Checkpoint
from rlspec_properties.chapters.buffers.inputs.steps import Add, Prioritize, Step
from rlspec_properties.core.verdicts import (
    AdapterError,
    Unsupported,
    Violation,
    precondition,
    separately,
)

STRANGERS = 200  # a used target numbers its rows from here
LOADED, RESUMED = "the twin differs when loaded", "the twin differs later when loaded"


@contextmanager
def trial_of(subject: BufferDriver, case: Checkpoint, empty: bool = False) -> Iterator["Trial"]:
    """The original, played up to its save, and a folder that lasts as long as the block."""
    with TemporaryDirectory() as folder:
        trial = Trial(subject, case, Path(folder))
        if bool(trial.original.model.drawable()) == empty:
            raise Unsupported(f"it is saved {'with rows' if empty else 'empty'}")
        try:
            yield trial
        except Violation:
            trial.require_repeatable()
            raise


class Trial:
    """One original, and the twins that are loaded from it."""

    def __init__(self, subject: BufferDriver, case: Checkpoint, folder: Path) -> None:
        self.subject, self.case, self.folder, self.way = subject, case, folder, str(case.way)
        self.before, self.later = case.split()
        self.rows_only = self.way in subject.declared.rows_only
        self.unpromised: Collection[str] = BEYOND_ROWS if self.rows_only else ()
        self.original = self.unsaved()

    def unsaved(self) -> Run:
        """Another buffer that has been through all that the original had when it was saved."""
        with precondition():
            return self.subject.start(self.case.history).play(*self.before)

    def target(self, **changes: Any) -> Run:
        """A buffer to load into, with a seed of its own."""
        history = self.case.history
        with precondition():
            return self.subject.start(replace(history, seed=history.seed ^ 1, **changes))

    def used_target(self) -> Run:
        """One with other rows and higher priorities, which has been read."""
        steps: tuple[Step, ...] = self.before
        if not self.subject.fills_once:
            story = (*self.case.first_episode(), *self.case.since)
            steps = self.subject.fit_history(replace(self.case.history, steps=story)).steps
        target = self.target()
        lanes, first = len(target.model.lanes), max(STRANGERS, len(self.original.model.ends))
        target.model.append([(row % lanes, "terminated") for row in range(first)])
        target.model.reset()
        with precondition():
            return target.play(*steps)

    def save(self, run: Run | None = None) -> Any:
        with self.named(f"saving by {self.way}", reading=False):
            return self.subject.call((run or self.original).buffer.save, self.way, self.folder)

    def load(self, saved: Any, target: Run | None = None, like: Run | None = None) -> Run:
        """The target after the load, with a copy of the model of the original, or of `like`."""
        buffer = (target or self.target()).buffer
        with self.named(f"loading by {self.way}", reading=False):
            self.subject.call(buffer.restore, self.way, saved)
        return (like or self.original).twin(buffer)

    def load_into(self, saved: Any, target: Run) -> Run:
        """Load as `load` does, for a rule that asks what becomes of the target."""
        before = dict(vars(target.buffer))
        twin = self.load(saved, target)
        plain = bool | int | float | str | None
        replaced = any(
            now is not before.get(name, now) and not isinstance(now, plain)
            for name, now in vars(target.buffer).items()
        )
        if replaced and self.way not in self.subject.declared.loads_in_place:
            raise Unsupported("restore builds a buffer anew, and loads into none")
        return twin

    def twin(self) -> Run:
        return self.load(self.save())

    def require_repeatable(self) -> None:
        """A buffer that gives out memory which it never wrote differs from any other."""
        runs = self.unsaved(), self.unsaved()
        for steps in ((), self.later):
            with precondition():
                first, second = (observe(run.play(*steps)) for run in runs)
            try:
                expect_same(first, second, ASPECTS)
            except Violation as violation:
                raise Unsupported("two buffers that were never saved differ too") from violation

    def is_at_rest(self) -> bool:
        """Whether the rows are all that there is to the original: no wrap, and no open episode."""
        written = [lane.ends[lane.first :] for lane in self.original.model.lanes]
        capacity = self.case.history.capacity
        return all(not ends or (len(ends) <= capacity and ends[-1]) for ends in written)

    def can_go_on(self) -> bool:
        """Whether this way promises a twin that takes further writes as the original does."""
        return (not self.rows_only or self.is_at_rest()) and not self.loses_waiting_rows()

    def loses_waiting_rows(self) -> bool:
        """Whether rows that wait for their n-step window come out of the original alone."""
        model = self.original.model
        waiting: set[float] = set(model.waiting())
        if not (waiting and self.original.has_targets):
            return False

        def released(run: Run) -> set[float]:
            acts = (run.play(Add()).targets()[0] for _ in range(model.held_back))
            return waiting.intersection(row for act in acts for row in numbers_in(act).tolist())

        with TemporaryDirectory() as folder, precondition():
            other = Trial(self.subject, self.case, Path(folder))
            twin = other.twin()
            other.expect_alike(twin, LOADED)
            return not released(twin) and bool(released(other.original))

    def expect_alike(
        self, twin: Run, topic: str, like: Run | None = None, later: bool = False
    ) -> None:
        """Compare the twin with the original, or with `like`: now, or after each later step."""
        like, topic = like or self.original, f"{topic} by {self.way}"
        steps = [s for s in self.later if not (isinstance(s, Prioritize) and self.unpromised)]
        with separately() as part:
            for done in [(step,) for step in steps] if later else [()]:
                with precondition():
                    wanted = observe(like.play(*done))
                with self.named(topic):
                    actual = observe(twin.play(*done))
                # A wrong counter must not hide the wrong data that may follow from it.
                with part, self.named(topic):
                    expect_same(wanted, actual, {"counters"}.difference(self.unpromised))
                with self.named(topic):
                    expect_same(wanted, actual, {*ASPECTS} - {"counters", *self.unpromised})

    @contextmanager
    def named(self, topic: str, reading: bool = True) -> Iterator[None]:
        """Give a failure in here its kind.

        The same adapter has just read the original, so if it cannot read the twin, that differs.
        """
        try:
            yield
        except AdapterError as error:
            if not reading:
                raise
            wanted = "what the original gives"
            raise Violation("it cannot be read", wanted, error, f"{topic}: rows") from None
        except Violation as found:
            # Rows that are lost show in one read or another, or make it raise, as chance has it.
            aspect = found.kind if found.kind in ASPECTS else "rows"
            found.kind, found.others = f"{topic}: {aspect if reading else 'it raises'}", []
            raise
