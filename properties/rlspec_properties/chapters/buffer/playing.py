"""Playing a history on a buffer and on its model, side by side."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from rlspec_properties.chapters.buffer.cases import End, History, Step
from rlspec_properties.chapters.buffer.fitting import as_one_load, with_operations, within_limits
from rlspec_properties.chapters.buffer.hints import candidates
from rlspec_properties.chapters.buffer.model import Ring
from rlspec_properties.chapters.buffer.protocol import WritingAdapter
from rlspec_properties.chapters.buffer.schema import States
from rlspec_properties.chapters.buffer.thinning import Thinning
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.case import Case
from rlspec_properties.core.driver import Driver
from rlspec_properties.core.rows import Rows, laid_out, select
from rlspec_properties.core.verdicts import NotOffered, Raised, Unsupported, Violation

S = TypeVar("S", bound=WritingAdapter)

WRONG_ROWS = "wrong rows"


class HistoryDriver(Driver[S], ABC):
    """Drives anything that rows are written to."""

    history_class: ClassVar[type[History]] = History
    """A later chapter's has more settings. `fit` takes only some of an earlier chapter's cases."""

    def __init__(self, adapter: type[S], device: str) -> None:
        super().__init__(adapter, device)
        self._thinning = Thinning()

    @classmethod
    def lacking(cls, adapter: type) -> list[str]:
        own = cls(adapter, "cpu")
        return [] if own.offers("add") or own.offers("load") else ["add"]

    @abstractmethod
    def start(self, history: History) -> "Played[S]":
        """A new buffer for this history, with none of its steps played."""

    @abstractmethod
    def expect_history(self, history: History) -> None:
        """Play a history, and check all that can be read."""

    @cached_property
    def fills_once(self) -> bool:
        """Whether it has `load`, and no `add` or one that only ever declines."""
        if not (self.offers("add") and self.offers("load")):
            return not self.offers("add")
        with suppress(Unsupported, Raised):
            played = self.start(self.fit_rows(History(4, ())))
            try:
                played.write("add", select(played.upcoming([None]), 0), [None])
            except Unsupported:
                return True
        return False

    def require_add(self) -> None:
        if self.fills_once:
            raise NotOffered("is filled once, and offers no add")

    def declarations(self, refusal: bool) -> Iterable[tuple[str, Mapping[str, object]]]:
        return candidates(self.adapter, refusal)

    def fit(self, case: Case) -> Case:
        wrapper: Any = case  # any other case of these rules holds a history
        history: History = case if isinstance(case, History) else wrapper.history
        if not (isinstance(history, self.history_class) or self._thinning.keeps(case, history)):
            raise Unsupported("it is much like a case that was tried")
        if isinstance(case, History):
            return self.fit_history(history)
        fitted: Case = replace(wrapper, history=self.fit_history(history))
        return fitted

    def fit_rows(self, history: History) -> History:
        """Fit the shapes of the rows, their endings and the capacity."""
        if not isinstance(history, self.history_class):
            history = self.history_class(**vars(history))
        return within_limits(history, self.adapter)

    def fit_history(self, history: History) -> History:
        history = self.fit_rows(history)
        if self.fills_once:
            return as_one_load(history, self.adapter.min_capacity)
        return with_operations(history, self.offers, self.adapter.refuses_extend)


class Played(ABC, Generic[S]):
    """One buffer, and the list that it should equal."""

    buffer: S

    def __init__(self, driver: HistoryDriver[S], history: History) -> None:
        self.driver, self.history, self.schema = driver, history, history.schema
        self.ring = self.new_ring()
        # Each write, its argument and the numbers of its rows.
        self.given: list[tuple[str, Rows, Sequence[int]]] = []
        if driver.adapter.seeding == "global":
            driver.seed_globals(history.seed)

    def new_ring(self) -> Ring:
        return Ring(self.history.capacity, self.driver.adapter)

    def spec_fields(self) -> dict[str, Any]:
        return {
            "capacity": self.history.capacity,
            "seed": self.history.seed,
            "device": self.driver.device,
            "example": select(self._rows(np.arange(1), [None]), 0),
        }

    def play(self, *steps: Step) -> Self:
        for step in steps:
            step.apply(self)
        return self

    def add(self, ends: list[End]) -> None:
        """A buffer that is filled once stays as it is."""
        rows = self.upcoming(ends)
        for position, end in enumerate(() if self.driver.fills_once else ends):
            self.write("add", select(rows, position), [end])

    def reset(self) -> None:
        self.driver.call(self.buffer.reset)
        self.ring.reset()

    def write(self, operation: str, rows: Rows, ends: list[End]) -> None:
        if self.schema.layout != "plain":
            rows = laid_out(rows, self.schema.layout)
        try:
            self.driver.call(getattr(self.buffer, operation), rows)
        except Raised as raised:
            if operation == "extend" and not ends:
                _blame_the_empty_write(raised)
            raise
        live = self.ring.in_order() if operation == "rewrite" else None
        start = len(self.ring.ends)
        self.ring.append(ends)
        self.given.append((operation, rows, live or range(start, len(self.ring.ends))))

    def upcoming(self, ends: list[End]) -> dict[str, Any]:
        """The rows that would be written next."""
        return self._rows(len(self.ring.ends) + np.arange(len(ends)), ends)

    def written(self, ids: Array) -> dict[str, Any]:
        """The rows with these numbers, as they were written."""
        return self._rows(ids, [self.ring.ends[row] for row in ids.tolist()])

    def identify(self, source: str, act: Array, live: list[int]) -> Array:
        """The numbers of the rows that these actions belong to, all of which must be live."""
        ids = act.reshape(len(act), -1)[:, 0] if act.size else np.zeros(0)
        if not set(ids.tolist()).issubset(live):
            stranger = next(row for row in ids.tolist() if row not in live)
            raise Violation(
                f"{source} gave a row that the buffer should not hold (act[0] numbers the rows)",
                f"one of {brief(live)}",
                f"a row with act[0] = {stranger:g}",
                f"{WRONG_ROWS}: {source}",
            )
        return np.asarray(ids, np.int64)

    @abstractmethod
    def read_every_way(self) -> None: ...

    def _rows(self, ids: Array, ends: list[End], states: States | None = None) -> dict[str, Any]:
        terminated = np.array([end in ("terminated", "both") for end in ends], bool)
        truncated = np.array([end in ("truncated", "both") for end in ends], bool)
        return self.schema.rows(ids, terminated, truncated, states)


def _blame_the_empty_write(raised: Raised) -> None:
    if not isinstance(raised, Violation):  # an adapter that looks at its first or last row
        raise Unsupported("the adapter takes no empty write") from raised
    raised.kind += ": no rows"


def brief(ids: list[int]) -> str:
    return f"rows {ids}" if len(ids) <= 12 else f"{len(ids)} rows: {ids[:6]} ... {ids[-6:]}"


def expect_ids(what: str, expected: list[int], actual: list[int], kind: str = "") -> None:
    if actual == expected:
        return
    violation = Violation(what, brief(expected), brief(actual), kind)
    if len(expected) > 12:  # where they differ may not be shown
        pairs = enumerate(zip(expected, actual, strict=False))
        at = next((at for at, (a, b) in pairs if a != b), min(len(expected), len(actual)))
        violation.remark(
            f"From position {at} on: {actual[at : at + 4]} for {expected[at : at + 4]}"
        )
    raise violation
