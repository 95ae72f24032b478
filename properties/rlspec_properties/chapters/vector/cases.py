"""Histories of a buffer for several environments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from rlspec_properties.chapters.buffer.cases import Add, End, History, Step
from rlspec_properties.core.case import counted, fewer


@dataclass(frozen=True, repr=False)
class Advance(Step):
    """Add `count` steps of these environments. Each one's last step ends as `endings` says."""

    envs: tuple[int, ...]
    count: int = 1
    endings: tuple[End, ...] = ()

    def by_env(self) -> dict[int, End]:
        return dict(zip(self.envs, self.endings or [None] * len(self.envs), strict=True))

    @classmethod
    def of(cls, by_env: dict[int, End], count: int) -> Self:
        return cls(tuple(by_env), count, tuple(by_env.values()) if any(by_env.values()) else ())

    def ends(self) -> list[End]:
        return [None] * self.count

    def apply(self, played: Any) -> None:
        for _ in range(self.count - 1):
            played.advance(dict.fromkeys(self.envs))
        played.advance(self.by_env())

    def with_runs(self, change: Callable[[Add], Add]) -> "Advance":
        runs = {env: change(Add(self.count, end)) for env, end in self.by_env().items()}
        count = max(run.count for run in runs.values())
        return self.of({env: run.end for env, run in runs.items()}, count)

    def simpler(self) -> Iterator["Advance"]:
        yield from (replace(self, count=count) for count in fewer(self.count, 1))
        yield from self.with_defaults("endings")
        for dropped in self.envs if len(self.envs) > 1 else ():
            yield self.of({e: end for e, end in self.by_env().items() if e != dropped}, self.count)

    def __str__(self) -> str:
        ends = [f"{env} is {end}" for env, end in self.by_env().items() if end]
        told = f" (then {', '.join(ends)})" if ends else ""
        told = told.replace("both", "terminated and truncated")
        return f"add {counted(self.count, 'step')} of environments {list(self.envs)}{told}"


@dataclass(frozen=True, repr=False)
class VectorHistory(History):
    """`capacity` is that of each environment, and `Add` and `Extend` write to all of them.

    Environment 0 ends its episodes as they say, and each other a step later than the one before.
    The capacity that is asked for is `spare` rows off a multiple of `envs`.
    """

    envs: int = 2
    spare: int = 0

    def simpler(self) -> Iterator[Self]:
        for envs in fewer(self.envs, 2):
            yield replace(self, envs=envs, spare=min(self.spare, envs - 1))
        yield from self.with_defaults("spare")
        yield from super().simpler()

    def size(self) -> float:
        return super().size() + self.envs * sum(len(step.ends()) for step in self.steps) / 4

    def __str__(self) -> str:
        story = super().__str__()
        notes = [f"a total that is {self.spare} off a multiple"] if self.spare else []
        if any(any(step.ends()) for step in self.steps):
            notes.append("each ends its episodes a step after the one before")
        told = f" ({'; '.join(notes)})" if notes else ""
        return f"{counted(self.envs, 'environment')}{told}, each with {story}"
