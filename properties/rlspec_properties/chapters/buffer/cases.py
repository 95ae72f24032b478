"""Histories of a buffer: what is written to it, and what is asked of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from rlspec_properties.chapters.buffer.schema import Schema
from rlspec_properties.core.case import Case, counted, fewer

if TYPE_CHECKING:
    from rlspec_properties.chapters.buffer.playing import Played

PLAIN_ROWS = Schema()
End: TypeAlias = Literal["terminated", "truncated", "both"] | None


@dataclass(frozen=True, repr=False)
class Step(Case):
    """Something that is done to a buffer. A chapter may bring its own."""

    def ends(self) -> list[End]:
        """How each of the rows that it writes ends."""
        return []

    def apply(self, played: "Played[Any]") -> None:
        """Do it to the buffer and to its model."""
        raise NotImplementedError

    def with_runs(self, change: "Callable[[Add], Add]") -> "Step":
        """The same step, with each run of rows changed."""
        return self


@dataclass(frozen=True, repr=False)
class Add(Step):
    """Add steps one by one. The last ends its episode if `end` is set."""

    count: int = 1
    end: End = None

    def ends(self) -> list[End]:
        return [*[None] * (self.count - 1), self.end]

    def apply(self, played: "Played[Any]") -> None:
        played.add(self.ends())

    def with_runs(self, change: "Callable[[Add], Add]") -> "Add":
        return change(self)

    def simpler(self) -> Iterator["Add"]:
        shortest = min(self.count, 2) if self.end else 1  # one-step episodes have their own rules
        yield from (replace(self, count=count) for count in fewer(self.count, shortest))
        yield from self.with_defaults("end")

    def told(self) -> str:
        end = "terminated and truncated" if self.end == "both" else self.end
        rows, which = counted(self.count, "row"), "the last " if self.count > 1 else ""
        return rows if end is None else f"{rows} ({which}{end})"

    def __str__(self) -> str:
        return f"add {self.told()}"


@dataclass(frozen=True, repr=False)
class Extend(Step):
    """Write the steps of several `Add`s with one call."""

    runs: tuple[Add, ...]

    def ends(self) -> list[End]:
        return [end for run in self.runs for end in run.ends()]

    def apply(self, played: "Played[Any]") -> None:
        played.write(type(self).__name__.lower(), played.upcoming(self.ends()), self.ends())

    def with_runs(self, change: Callable[[Add], Add]) -> Self:
        return replace(self, runs=tuple(map(change, self.runs)))

    def simpler(self) -> Iterator[Self]:
        for at, run in enumerate(self.runs):
            before, after = self.runs[:at], self.runs[at + 1 :]
            if before or after:
                yield replace(self, runs=before + after)
            yield from (replace(self, runs=(*before, less, *after)) for less in run.simpler())

    def __str__(self) -> str:
        rows = ", ".join(run.told() for run in self.runs) or "no rows"
        return f"{type(self).__name__.lower()} at once: {rows}"


@dataclass(frozen=True, repr=False)
class Load(Extend):
    """Build the buffer from steps. It comes first, and its rows fill the capacity exactly."""


@dataclass(frozen=True, repr=False)
class Read(Step):
    """Read in every way that the subject offers."""

    def apply(self, played: "Played[Any]") -> None:
        played.read_every_way()

    def __str__(self) -> str:
        return "read"


@dataclass(frozen=True, repr=False)
class Reset(Step):
    def apply(self, played: "Played[Any]") -> None:
        played.reset()

    def __str__(self) -> str:
        return "reset"


@dataclass(frozen=True, repr=False)
class History(Case):
    """A new buffer and what is done to it. `gamma` and `horizon` are for n-step buffers."""

    capacity: int
    steps: tuple[Step, ...]
    schema: Schema = PLAIN_ROWS
    seed: int = 0
    gamma: float = 0.5
    horizon: int = 1

    def simpler(self) -> Iterator[Self]:
        steps, loaded = self.steps, any(isinstance(step, Load) for step in self.steps)
        for size in reversed(fewer(len(steps), 1)):
            for start in range(int(loaded), len(steps), size):
                yield replace(self, steps=steps[:start] + steps[start + size :])
        for capacity in () if loaded else fewer(self.capacity, max(2, self.horizon)):
            yield replace(self, capacity=capacity)
        for at, step in enumerate(steps):
            for less in step.simpler():
                capacity = len(less.ends()) if isinstance(less, Load) else self.capacity
                if capacity >= min(self.capacity, max(2, self.horizon)):
                    yield replace(
                        self, capacity=capacity, steps=(*steps[:at], less, *steps[at + 1 :])
                    )
        yield from (replace(self, horizon=horizon) for horizon in fewer(self.horizon, 2))
        yield from (
            replace(self, schema=s) for s in self.schema.with_defaults(*self.schema.departures())
        )
        yield from self.with_defaults("seed", "gamma")

    def size(self) -> float:
        return sum(len(step.ends()) for step in self.steps) + len(repr(self)) / 20

    def with_runs(self, change: Callable[[Add], Add]) -> Self:
        """The same history, with each run of rows changed."""
        steps = tuple(step.with_runs(change) for step in self.steps)
        loaded = steps and isinstance(steps[0], Load)
        return replace(
            self, steps=steps, capacity=len(steps[0].ends()) if loaded else self.capacity
        )

    def without_reads(self) -> Self:
        return replace(self, steps=tuple(step for step in self.steps if step != Read()))

    def one_by_one(self) -> Self:
        """The same rows, with no bulk write."""
        spelt_out = (step.runs if isinstance(step, Extend) else (step,) for step in self.steps)
        return replace(self, steps=tuple(step for steps in spelt_out for step in steps))

    def __str__(self) -> str:
        told = [f"seed {self.seed}"] if self.seed else []
        if (self.gamma, self.horizon) != (History.gamma, History.horizon):
            told += [f"γ {self.gamma}", f"horizon {self.horizon}"]
        told += self.schema.told()
        story: list[Step] = []
        for step in self.steps:
            last = story[-1] if story else None
            if isinstance(step, Add) and isinstance(last, Add) and last.end is None:
                story[-1] = Add(last.count + step.count, step.end)
            else:
                story.append(step)
        return "; ".join([", ".join([f"capacity {self.capacity}", *told]), *map(str, story)])


@dataclass(frozen=True, repr=False)
class Draws(Case):
    """After a history, read at random `calls` times, `count` rows at a time."""

    history: History
    count: int = 1
    calls: int = 1

    def simpler(self) -> Iterator["Draws"]:
        yield from (replace(self, history=history) for history in self.history.simpler())
        yield from (replace(self, count=count) for count in fewer(self.count, 1))

    def size(self) -> float:
        return self.history.size() + self.count * self.calls / 100

    def deepened(self, factor: int) -> Self:
        return replace(self, calls=self.calls * factor)

    def __str__(self) -> str:
        rows = f" {self.count} rows" if self.count > 1 else ""
        times = f", {self.calls} times" if self.calls > 1 else ""
        return f"{self.history}; draw{rows}{times}"


@dataclass(frozen=True, repr=False)
class Loop(Draws):
    """The same, with a row added before each read."""

    def __str__(self) -> str:
        return f"{self.history}; {self.calls} times: add 1 row and draw {self.count}"


@dataclass(frozen=True, repr=False)
class OddRow(Case):
    """After a history, offer a row whose `key` is unlike that of the rows before.

    It holds `value` (a number, spelt out) as `dtype`, or has a `flaw`.
    """

    history: History
    key: str = "obs"
    value: str = "1.9"
    dtype: str = "float64"
    flaw: Literal["longer", "shorter", "missing", "text"] | None = None
    bulk: bool = False

    def __str__(self) -> str:
        flaws = {
            None: f"is {self.value} as {self.dtype}",
            "longer": "is too long",
            "shorter": "is too short",
            "missing": "is missing",
            "text": "is text",
        }
        verb = "extend by" if self.bulk else "add"
        return f"{self.history}; {verb} a row whose {self.key} {flaws[self.flaw]}"
