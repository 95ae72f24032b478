"""A buffer's history, with a save in it, and the buffer that the save is loaded into."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from rlspec_properties.chapters.buffer.cases import History, Step
from rlspec_properties.core.case import Case, counted, fewer


@dataclass(frozen=True, repr=False)
class Save(Step):
    """The steps after this one are done to both the original and its twin."""

    def apply(self, played: Any) -> None:
        """A buffer that is played straight through is never saved."""

    def __str__(self) -> str:
        return "save and load"


@dataclass(frozen=True, repr=False)
class Checkpoint(Case):
    """Save at the history's `Save`, or at its end. A number for `way` counts the adapter's ways.

    The target of the load has had `used` steps of its own, and may be built `unlike` the original.
    A `fixed` case is a short story that is told as it is, since each try at shrinking writes files.
    """

    history: History
    way: str | int = 0
    used: int = 0
    unlike: Literal["larger", "smaller", "envs", "alpha"] | None = None
    fixed: bool = False

    def split(self) -> tuple[tuple[Step, ...], tuple[Step, ...]]:
        """The steps before the save, and those after it."""
        steps = self.history.steps
        at = steps.index(Save()) if Save() in steps else len(steps)
        return steps[:at], steps[at + 1 :]

    def simpler(self) -> Iterator[Self]:
        if self.fixed:
            return
        yield from (replace(self, history=history) for history in self.history.simpler())
        yield from (replace(self, used=used) for used in fewer(self.used, 2))

    def size(self) -> float:
        return self.history.size() + self.used

    def __str__(self) -> str:
        targets = {
            None: f"that has had {counted(self.used, 'step')}" if self.used else "that is new",
            "larger": "of twice the capacity",
            "smaller": "of half the capacity",
            "envs": "for one more environment",
            "alpha": "of half the α",
        }
        last = "" if Save() in self.history.steps else f"; {Save()}"
        return f"{self.history}{last} (by {self.way}, into a buffer {targets[self.unlike]})"
