"""Asking an n-step buffer for its targets, and comparing them with the sum."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from rlspec_properties.chapters.buffer.cases import History
from rlspec_properties.chapters.buffer.model import Window
from rlspec_properties.chapters.buffer.playing import WRONG_ROWS, HistoryDriver, Played, expect_ids
from rlspec_properties.chapters.buffer.schema import Schema
from rlspec_properties.chapters.returns.model import Sum
from rlspec_properties.chapters.returns.protocol import ReturnsAdapter, ReturnsSpec
from rlspec_properties.core import transcript
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.chance import draws_to_see_all
from rlspec_properties.core.driver import driver
from rlspec_properties.core.rows import on_host
from rlspec_properties.core.verdicts import AdapterError, Unsupported, separately


@driver
class ReturnsDriver(HistoryDriver[ReturnsAdapter]):
    protocol: ClassVar[type] = ReturnsAdapter

    def fit_rows(self, history: History) -> History:
        schema = Schema(rew_dtype=history.schema.rew_dtype, wide=history.schema.wide)
        return super().fit_rows(replace(history, schema=schema))

    def start(self, history: History) -> "PlayedReturns":
        return PlayedReturns(self, history)

    def play(self, history: History) -> "PlayedReturns":
        return self.start(history).play(*history.steps)

    def expect_history(self, history: History) -> None:
        self.play(history).expect_targets()


class PlayedReturns(Played[ReturnsAdapter]):
    def __init__(self, driver: ReturnsDriver, history: History) -> None:
        super().__init__(driver, history)
        self.buffer = driver.call(driver.adapter, self.spec())
        self._held_back = driver.adapter.held_back(history.horizon)

    def spec_fields(self) -> dict[str, Any]:
        fields = super().spec_fields()
        if fields["example"]["rew"].dtype.kind != "f":  # a column that is declared must hold sums
            fields["example"]["rew"] = np.float64(fields["example"]["rew"])
        return {**fields, "gamma": self.history.gamma, "horizon": self.history.horizon}

    def spec(self) -> ReturnsSpec:
        return ReturnsSpec(**self.spec_fields())

    def read_every_way(self) -> None:
        if self.ring.live(self._held_back):
            self._ask(value)

    def read(self, bootstrap: Callable[[Array], Array]) -> tuple[Array, ...]:
        """The numbers of the rows that have targets, the targets, and perhaps observations."""
        if not self.ring.live(self._held_back):
            raise Unsupported("no row has a target yet")
        act, *rest = self._ask(bootstrap)
        options = [self.ring.live(held) for held in range(self._held_back + 1)]
        ids = self.identify("targets", act, sorted({row for live in options for row in live}))
        present = sorted(set(ids.tolist()))
        if not self.ring.may_release(present, self._held_back):
            expect_ids("the wrong rows have targets", options[0], present, f"{WRONG_ROWS}: targets")
        return ids, *rest

    def expect_targets(self, concerns: Callable[[Window], bool] = lambda window: True) -> None:
        """Judge the rows whose windows the rule is concerned with."""
        ids, targets, *_ = self.read(value)
        windows = [self.ring.window(row, self.history.horizon) for row in np.unique(ids).tolist()]
        judged = [window for window in windows if concerns(window) and self._is_whole(window)]
        if not judged:
            raise Unsupported("no window that it releases ends in this way")
        rows = self.written(np.arange(len(self.ring.ends)))
        rewards, values = rows["rew"].tolist(), value(rows["obs_next"]).tolist()
        sums = [Sum.of(window, self.history.gamma, rewards, values) for window in judged]
        wrong = [(each, got) for each in sums if (got := each.miss(targets[ids == each.row]))]
        if wrong:
            self._diagnose(wrong)

    def _diagnose(self, wrong: list[tuple[Sum, list[float]]]) -> None:
        """With a V of 0 the target is the sum of rewards alone, which tells the two parts apart."""
        calls = transcript.so_far()
        ids, bare, *_ = self.read(no_value)
        with separately() as part:
            for wanted, (got, *_) in wrong:
                for violation in wanted.violations(got, float(bare[ids == wanted.row][0])):
                    violation.calls = calls
                    with part:
                        raise violation

    def _is_whole(self, window: Window) -> bool:
        return window.stop == "termination" or self.ring.has_obs_next(window.rows[-1])

    def _ask(self, bootstrap: Callable[[Array], Array]) -> tuple[Array, ...]:
        draws = draws_to_see_all(len(self.ring.live()))
        answer = self.driver.call(self.buffer.targets, bootstrap, draws)
        arrays = tuple(map(on_host, answer)) if isinstance(answer, tuple | list) else ()
        if len(arrays) not in (2, 3) or not all(isinstance(each, np.ndarray) for each in arrays):
            raise AdapterError("targets must return arrays: act, a target for each row, maybe obs")
        shapes = [each.shape for each in arrays]
        rows = shapes[0][:1]
        wanted = [(*rows, *self.schema.act_shape), rows, (*rows, *self.schema.obs_shape)]
        if shapes != wanted[: len(shapes)] or not rows:
            raise AdapterError(f"targets returned shapes {shapes}, not {wanted[: len(shapes)]}")
        return arrays


def value(obs: Array) -> Array:
    """V: different for every observation, of either sign, and never 0 for one that is blank."""
    column = np.asarray(obs, np.float64).reshape(len(obs), -1)[:, 0]
    return np.asarray(np.where(column < 0, column - 100, column + 100))


def no_value(obs: Array) -> Array:
    return np.zeros(len(obs))
