"""Driving buffers for several environments, also through the histories of earlier chapters."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from rlspec_properties.chapters.buffer.cases import Add, History, Step
from rlspec_properties.chapters.buffer.driver import BufferDriver
from rlspec_properties.chapters.buffer.playing import HistoryDriver, S
from rlspec_properties.chapters.buffer.protocol import BufferAdapter
from rlspec_properties.chapters.returns.driver import ReturnsDriver
from rlspec_properties.chapters.returns.protocol import ReturnsAdapter
from rlspec_properties.chapters.vector.cases import Advance, VectorHistory
from rlspec_properties.chapters.vector.playing import PlayedVector, PlayedVectorReturns
from rlspec_properties.chapters.vector.protocol import VectorAdapter, VectorReturnsAdapter
from rlspec_properties.core.driver import driver

SMALL = 16  # a larger capacity is shared out among the environments


class EnvsDriver(HistoryDriver[S]):
    history_class: ClassVar[type[History]] = VectorHistory

    def fit_rows(self, history: History) -> History:
        wide = history if isinstance(history, VectorHistory) else self._spread(history)
        steps = tuple(new for step in wide.steps for new in self._fit_step(step, wide.envs))
        declared: Any = self.adapter
        spare = 0 if declared.rounding == "none" else wide.spare
        return super().fit_rows(replace(wide, steps=steps, spare=spare))

    def declarations(self, refusal: bool) -> Iterable[tuple[str, Mapping[str, object]]]:
        declared: Any = self.adapter
        for rounding in ("none",) if refusal else ("up", "down"):
            if rounding != declared.rounding:
                yield f"rounding = {rounding!r}", {"rounding": rounding}
        yield from super().declarations(refusal)

    def _spread(self, history: History) -> VectorHistory:
        """The same story for two or three environments, whose heads differ where they can."""
        lot = zlib.crc32(repr(history.steps).encode())
        envs = 2 if lot % 3 == 0 else 3
        if history.capacity > SMALL:
            capacity = max(-(-history.capacity // envs), history.horizon)
            history = replace(history, capacity=capacity).with_runs(
                lambda run: Add(max(-(-run.count // envs), min(run.count, 2)), run.end)
            )
        steps = history.steps
        if lot % 2 and self.offers("add_to") and steps and isinstance(steps[-1], Add):
            steps = (*steps[:-1], Advance((envs - 1,)), steps[-1])
        build: Any = self.history_class
        spread: VectorHistory = build(**{**vars(history), "steps": steps, "envs": envs})
        return spread

    def _fit_step(self, step: Step, envs: int) -> list[Step]:
        if not isinstance(step, Advance):
            return [step]
        by_env = {env: end for env, end in step.by_env().items() if env < envs}
        if not self.offers("add_to"):
            by_env = {env: by_env.get(env) for env in range(envs)}
        return [Advance.of(by_env, step.count)] if by_env else []


@driver
class VectorDriver(EnvsDriver[BufferAdapter], BufferDriver):
    protocol: ClassVar[type] = VectorAdapter

    def start(self, history: History) -> PlayedVector:
        return PlayedVector(self, history)


@driver
class VectorReturnsDriver(EnvsDriver[ReturnsAdapter], ReturnsDriver):
    protocol: ClassVar[type] = VectorReturnsAdapter

    def start(self, history: History) -> PlayedVectorReturns:
        return PlayedVectorReturns(self, history)
