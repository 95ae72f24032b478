"""Filling an offline algorithm's buffer, processing it and training from it."""

from collections.abc import Collection, Mapping

import numpy as np

from rlspec_properties.chapters.offline.protocol import OfflineAdapter, Which
from rlspec_properties.chapters.td3.cases import Problem
from rlspec_properties.chapters.td3.driver import WeightsDriver
from rlspec_properties.chapters.td3.trace import Call, Trace
from rlspec_properties.core.arrays import show
from rlspec_properties.core.driver import driver
from rlspec_properties.core.rows import Rows, select
from rlspec_properties.core.verdicts import AdapterError, NotOffered, Violation


@driver
class OfflineDriver(WeightsDriver[OfflineAdapter]):
    protocol = OfflineAdapter

    def require_once(self) -> None:
        if not self.adapter.preprocesses_once:
            raise NotOffered("preprocesses at every update, which is sound")


class FilledAlgorithm:
    """An algorithm whose source buffer has been given the problem's rows."""

    def __init__(self, driver: OfflineDriver, problem: Problem) -> None:
        self.driver, self.spec = driver, problem.spec(driver.device)
        self.algorithm = driver.build(self.spec, problem.capacity)
        rows = problem.batch()
        for position in range(problem.rows):
            self.add("source", select(rows, position))
        self.live = select(rows, slice(-problem.capacity, None))

    def add(self, which: Which, row: Rows) -> None:
        self.driver.call(self.algorithm.add, which, row)

    def process(self) -> None:
        self.driver.call(self.algorithm.process)

    def read(self, which: Which, count: int | None = None) -> Rows:
        """All rows, oldest first, or `count` random ones."""
        if count is None:
            rows = self.driver.call(self.algorithm.ordered, which)
        else:
            rows = self.driver.call(self.algorithm.sample, which, count)
        if not isinstance(rows, Mapping) or not all(
            isinstance(rows.get(key), np.ndarray) for key in self.live
        ):
            raise AdapterError(f"a read must return arrays under {', '.join(self.live)}")
        return rows

    def train(self, updates: int) -> Trace:
        calls, weights = [], self.driver.weights(self.algorithm, self.spec)
        for number in range(1, updates + 1):
            self.driver.call(self.algorithm.update)
            calls.append(
                Call(number, self.live, weights, self.driver.weights(self.algorithm, self.spec))
            )
            weights = calls[-1].after
        return self.driver.trace(self.spec, calls)


def expect_columns(what: str, expected: Rows, actual: Rows, keys: Collection[str]) -> None:
    for key in keys:
        if not np.array_equal(expected[key], actual[key]):
            shown = show(expected[key]), show(actual[key])
            raise Violation(f"{what}: {key} differs", *shown, f"wrong rows: {what}")
