"""Stable-Baselines3's buffers, with `n_envs` above 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common import buffers

from rlspec_properties.adapters.sb3 import HAS_N_STEP, Buffer, Returns, build
from rlspec_properties.chapters.vector.protocol import (
    VectorAdapter,
    VectorReturnsAdapter,
    VectorReturnsSpec,
    VectorSpec,
    VectorWritingAdapter,
)
from rlspec_properties.core.rows import Row, Rows


def as_from_envs(rows: Rows) -> list[Any]:
    """As a `VecEnv` gives steps: one done flag, and the time limit in `infos`."""
    info = np.frompyfunc(lambda cut: {"TimeLimit.truncated": cut}, 1, 1)
    infos = info(rows["truncated"] & ~rows["terminated"])
    done = rows["terminated"] | rows["truncated"]

    def boxed(obs: Any) -> Any:  # a Box needs an axis
        if isinstance(obs, Mapping):
            return {key: boxed(leaf) for key, leaf in obs.items()}
        return obs[..., None] if obs.ndim == done.ndim else obs

    observations = boxed(rows["obs"]), boxed(rows["obs_next"])
    return [*observations, rows["act"], rows["rew"], done, infos.tolist()]


class Steps(VectorWritingAdapter):
    buffer: Any
    rounding = "down"

    def add(self, row: Row) -> None:
        self.buffer.add(*as_from_envs(row))

    def extend(self, rows: Rows) -> None:
        self.buffer.extend(*as_from_envs(rows))


class Vector(Steps, Buffer, VectorAdapter):
    def __init__(self, spec: VectorSpec) -> None:
        self.example, self.buffer = spec.example, build(self.buffer_class, spec, n_envs=spec.envs)

    def __len__(self) -> int:
        return int(self.buffer.size() * self.buffer.n_envs)  # it counts steps


class DictVector(Vector):
    buffer_class = buffers.DictReplayBuffer
    obs_depths = (1,)


class VectorReturns(Steps, Returns, VectorReturnsAdapter):
    def __init__(self, spec: VectorReturnsSpec) -> None:
        settings = {"n_envs": spec.envs, "n_steps": spec.horizon, "gamma": spec.gamma}
        self.buffer = build(buffers.NStepReplayBuffer, spec, **settings)


SUBJECTS = {
    "ReplayBuffer(n_envs)": Vector,
    "DictReplayBuffer(n_envs)": DictVector,
    **({"NStepReplayBuffer(n_envs)": VectorReturns} if HAS_N_STEP else {}),
}
