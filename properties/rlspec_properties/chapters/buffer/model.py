"""A replay buffer as a list of row numbers, and n-step windows over that list."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from rlspec_properties.chapters.buffer.cases import End
from rlspec_properties.chapters.buffer.protocol import WritingAdapter
from rlspec_properties.core.rows import Rows

Stop: TypeAlias = Literal["full", "termination", "truncation", "write head"]


@dataclass(frozen=True)
class Window:
    """The rows whose rewards a target sums, and why there are no more of them."""

    rows: list[int]
    stop: Stop


class Ring:
    """`declared` is an adapter, of which only the declarations are read."""

    def __init__(self, capacity: int, declared: type[WritingAdapter] = WritingAdapter) -> None:
        self.capacity, self.declared = capacity, declared
        self.ends: list[End] = []  # of every row ever written
        self.first = 0  # the first row since the last reset

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """A ring that holds exactly these steps."""
        ring = cls(len(rows["rew"]))
        flags = zip(rows["terminated"], rows["truncated"], strict=True)
        ring.ends = [
            "terminated" if ended else "truncated" if cut else None for ended, cut in flags
        ]
        return ring

    def append(self, ends: list[End]) -> None:
        self.ends += ends

    def reset(self) -> None:
        self.first = len(self.ends)

    def starts_episode(self, row: int) -> bool:
        return row == 0 or self.ends[row - 1] is not None

    def terminated(self, row: int) -> bool:
        return self.ends[row] in ("terminated", "both")

    def truncated(self, row: int) -> bool:
        return self.ends[row] in ("truncated", "both")

    def live(self, held_back: int = 0) -> list[int]:
        """The rows that reads must give, oldest first."""
        oldest = self.first
        if self.declared.capacity_in_steps:
            oldest = max(oldest, len(self.ends) - self.capacity)
        written: Sequence[int] = range(oldest, len(self.ends) - held_back)
        if self.declared.obs_stored_once or self.declared.withholds:
            written = list(filter(self._kept, written))
        return list(written[-self.capacity :])

    def in_order(self) -> list[int]:
        """The live rows as `rewrite` takes them."""
        return self.live()

    def may_release(self, rows: list[int], held_back: int) -> bool:
        """Whether these are the live rows, while up to `held_back` of the newest wait."""
        return any(rows == self.live(held) for held in range(held_back + 1))

    def has_obs_next(self, row: int) -> bool:
        """Whether a read of this row must give its own next observation."""
        if self.declared.obs_stored_once and self.terminated(row):
            return False
        return not self._is_among(self.declared.lacks_obs_next, row)

    def window(self, row: int, horizon: int) -> Window:
        rows = [row]
        while True:
            last = rows[-1]
            if self.terminated(last):
                return Window(rows, "termination")
            if self.truncated(last):
                return Window(rows, "truncation")
            if len(rows) == horizon:
                return Window(rows, "full")
            if last + 1 == len(self.ends):
                return Window(rows, "write head")
            if not self._kept(last + 1):
                return Window(rows, "truncation" if self.truncated(last + 1) else "write head")
            rows.append(last + 1)

    def _kept(self, row: int) -> bool:
        if self.declared.obs_stored_once and not self.terminated(row):
            return not self._is_among(("truncated", "newest"), row)
        return not self._is_among(self.declared.withholds, row)

    def _is_among(self, sorts: Collection[str], row: int) -> bool:
        ending = "terminated" if self.terminated(row) else self.ends[row]
        return ending in sorts or ("newest" in sorts and row + 1 == len(self.ends))
