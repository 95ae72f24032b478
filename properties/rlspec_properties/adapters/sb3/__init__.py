"""Stable-Baselines3, with one environment."""

import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.logger import Logger

from rlspec_properties.adapters import torch_parts as parts
from rlspec_properties.chapters.buffer.protocol import BufferAdapter, BufferSpec
from rlspec_properties.chapters.returns.protocol import ReturnsAdapter, ReturnsSpec
from rlspec_properties.chapters.td3.protocol import LearnerAdapter as LearnerAdapter
from rlspec_properties.chapters.td3.protocol import LearnerSpec
from rlspec_properties.chapters.td3.protocol import Weights as Weights
from rlspec_properties.chapters.td3.torch_learner import TorchLearner
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Row, Rows, select

HAS_N_STEP = hasattr(buffers, "NStepReplayBuffer")  # from 2.7


def space_of(example: Any) -> Any:
    if isinstance(example, Mapping):
        return spaces.Dict({key: space_of(value) for key, value in example.items()})
    # A buffer reads only shape and dtype. It takes no Box without an axis.
    return spaces.Box(0, 1, example.shape or (1,), example.dtype)


def build(buffer_class: Any, spec: BufferSpec, **settings: Any) -> Any:
    obs, act = space_of(spec.example["obs"]), space_of(spec.example["act"])
    return buffer_class(spec.capacity, obs, act, device=spec.device, **settings)


def as_from_env(rows: Rows, axis: int) -> list[Any]:
    """As a `VecEnv` gives steps: an axis for the environment, and one done flag."""

    def stacked(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: stacked(leaf) for key, leaf in value.items()}
        return np.expand_dims(value, axis)

    done = rows["terminated"] | rows["truncated"]
    return [*map(stacked, (rows["obs"], rows["obs_next"], rows["act"], rows["rew"], done))]


def store(buffer: Any, row: Row) -> None:
    info = {"TimeLimit.truncated": row["truncated"] and not row["terminated"]}
    buffer.add(*as_from_env(row, 0), [info])


def store_many(buffer: Any, rows: Rows) -> None:
    infos = [[{"TimeLimit.truncated": cut}] for cut in rows["truncated"] & ~rows["terminated"]]
    buffer.extend(*as_from_env(rows, 1), infos)


def shaped(column: Any, example: Any) -> Any:
    if isinstance(example, Mapping):
        return {key: shaped(value, example[key]) for key, value in column.items()}
    return column.reshape(len(column), *example.shape)


class Buffer(BufferAdapter):
    buffer_class: Any = buffers.ReplayBuffer
    seeding = "global"
    merged_flags = True
    typed = True

    @classmethod
    def stored_dtype(cls, key: str, given: np.dtype[Any]) -> np.dtype[Any]:
        narrowed = key == "rew" or (key == "act" and given == np.float64)
        return np.dtype(np.float32) if narrowed else given

    def __init__(self, spec: BufferSpec) -> None:
        self.example, self.buffer = spec.example, build(self.buffer_class, spec)

    def __len__(self) -> int:
        return int(self.buffer.size())

    def add(self, row: Row) -> None:
        store(self.buffer, row)

    def extend(self, rows: Rows) -> None:
        store_many(self.buffer, rows)

    def reset(self) -> None:
        self.buffer.reset()

    def sample(self, count: int) -> Rows:
        sample = self.buffer.sample(count)
        columns = {
            "obs": sample.observations,
            "act": sample.actions,
            "rew": sample.rewards,
            "terminated": sample.dones,
            "obs_next": sample.next_observations,
        }
        rows: Rows = shaped(columns, self.example)
        return rows


class DictBuffer(Buffer):
    buffer_class = buffers.DictReplayBuffer
    obs_depths = (1,)


class CompactBuffer(Buffer):
    """`optimize_memory_usage`: one slot holds the newest `obs_next`, and cannot be sampled."""

    time_limits = False  # it refuses `handle_timeout_termination`
    lacks_obs_next = ("terminated",)

    def __init__(self, spec: BufferSpec) -> None:
        settings = {"optimize_memory_usage": True, "handle_timeout_termination": False}
        self.example = spec.example
        self.buffer = build(
            self.buffer_class, replace(spec, capacity=spec.capacity + 1), **settings
        )

    def __len__(self) -> int:
        return int(self.buffer.size() - self.buffer.full)


class Returns(ReturnsAdapter):
    seeding = "global"

    def __init__(self, spec: ReturnsSpec) -> None:
        self.buffer = build(buffers.NStepReplayBuffer, spec, n_steps=spec.horizon, gamma=spec.gamma)

    def add(self, row: Row) -> None:
        store(self.buffer, row)

    def extend(self, rows: Rows) -> None:
        store_many(self.buffer, rows)

    def reset(self) -> None:
        self.buffer.reset()

    def targets(self, value: Callable[[Array], Array], draws: int) -> tuple[Array, ...]:
        sample = self.buffer.sample(draws)
        rew, done, discount = (
            parts.array(c)[:, 0] for c in (sample.rewards, sample.dones, sample.discounts)
        )
        values = value(parts.array(sample.next_observations))
        targets = rew + (1 - done) * discount * values  # as `train` does
        return parts.array(sample.actions), targets, parts.array(sample.observations)


class TD3(TorchLearner):
    unit_actions = True
    multi_step = HAS_N_STEP
    seeding = "global"

    def __init__(self, spec: LearnerSpec) -> None:
        self.spec, env = spec, gymnasium.Env()
        env.observation_space = spaces.Box(-np.inf, np.inf, (spec.obs_dim,))
        env.action_space = spaces.Box(-1, 1, (spec.act_dim,))
        model = stable_baselines3.TD3(
            "MlpPolicy",
            env,
            learning_rate=spec.learning_rate,
            buffer_size=1,
            tau=spec.tau,
            gamma=spec.gamma,
            policy_delay=spec.update_actor_freq,
            target_policy_noise=spec.noise_std,
            target_noise_clip=spec.noise_clip,
            policy_kwargs={
                "net_arch": [spec.hidden] * 2,
                "optimizer_class": parts.optimizer_class(spec),
            },
            device=spec.device,
        )
        self._become(model, spec)

    def give(self, rows: Rows) -> None:
        model, self.size = self.model, len(rows["rew"])
        n_step = (
            {"n_steps": self.spec.horizon, "gamma": self.spec.gamma}
            if self.spec.horizon > 1
            else {}
        )
        base: Any = buffers.NStepReplayBuffer if n_step else buffers.ReplayBuffer

        class WholeBatch(base):  # type: ignore[misc]
            """`train` takes no batch, so its buffer is one that draws every row once."""

            def sample(self, batch_size: int, env: object = None) -> Any:
                return self._get_samples(np.arange(batch_size), env)

        model.replay_buffer = WholeBatch(
            self.size, model.observation_space, model.action_space, model.device, **n_step
        )
        for position in range(self.size):
            store(model.replay_buffer, select(rows, position))

    def update(self, times: int) -> None:
        self.model.train(gradient_steps=times, batch_size=self.size)

    def save(self) -> bytes:
        file = io.BytesIO()
        self.model.save(file)
        return file.getvalue()

    def restore(self, saved: bytes) -> None:
        self._become(stable_baselines3.TD3.load(io.BytesIO(saved), device=self.spec.device), None)

    def _become(self, model: Any, spec: LearnerSpec | None) -> None:
        self.model = model
        model.set_logger(Logger(None, []))
        online, lagged = model.critic.q_networks, model.critic_target.q_networks
        self.adopt(spec, model.actor, *online, model.actor_target, *lagged)


SUBJECTS = {
    "ReplayBuffer": Buffer,
    "ReplayBuffer(optimize_memory_usage)": CompactBuffer,
    "DictReplayBuffer": DictBuffer,
    **({"NStepReplayBuffer": Returns} if HAS_N_STEP else {}),
    "TD3": TD3,
}
