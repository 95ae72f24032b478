"""d3rlpy, which stores episodes and picks transitions out of them."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module, util
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import d3rlpy
import numpy as np
from d3rlpy import dataset

from rlspec_properties.chapters.buffer.protocol import BufferAdapter, BufferSpec, WritingAdapter
from rlspec_properties.chapters.returns.protocol import ReturnsAdapter, ReturnsSpec
from rlspec_properties.chapters.td3.protocol import LearnerAdapter as LearnerAdapter
from rlspec_properties.chapters.td3.protocol import LearnerSpec
from rlspec_properties.chapters.td3.protocol import Weights as Weights
from rlspec_properties.chapters.td3.torch_learner import TorchLearner
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.devices import spellings
from rlspec_properties.core.rows import Row, Rows
from rlspec_properties.core.verdicts import Unsupported

optimizers: Any = import_module(
    "d3rlpy.optimizers" if util.find_spec("d3rlpy.optimizers") else "d3rlpy.models"
)
CONTINUOUS = d3rlpy.constants.ActionSpace.CONTINUOUS
TAKES_ACTIONS = "action_space" in inspect.signature(dataset.ReplayBuffer).parameters


def observation(obs: Any, axes: int = 1) -> Any:
    """A dict becomes d3rlpy's tuple observation, and a scalar gets an axis."""
    if isinstance(obs, Mapping):
        return [observation(leaf, axes) for leaf in obs.values()]
    return obs if obs.ndim >= axes else np.asarray(obs)[..., None]


def signature(example: Any) -> Any:
    leaves = example if isinstance(example, list) else [example]
    return dataset.Signature(dtype=[x.dtype for x in leaves], shape=[x.shape for x in leaves])


class Episodes(WritingAdapter):
    """Writes as `collect` and `fit_online` do, and loads as `MDPDataset` does."""

    seeding = "global"
    obs_stored_once = True

    def build(self, spec: BufferSpec, picker: Any) -> None:
        self.spec, self.picker, self.mid_episode = spec, picker, False
        self.buffer = self._new()

    def add(self, row: Row) -> None:
        self.buffer.append(observation(row["obs"]), observation(row["act"]), float(row["rew"]))
        self.mid_episode = not (row["terminated"] or row["truncated"])
        if not self.mid_episode:
            self.buffer.clip_episode(bool(row["terminated"]))

    def extend(self, rows: Rows) -> None:
        if self.mid_episode:
            raise Unsupported("whole episodes cannot follow a part of one")
        for episode in self._episodes(rows):
            self.buffer.append_episode(episode)

    def load(self, rows: Rows) -> None:
        self.buffer = self._new(self._episodes(rows))

    def _episodes(self, rows: Rows) -> Any:
        terminals, timeouts = rows["terminated"], rows["truncated"] & ~rows["terminated"]
        if not (terminals | timeouts)[-1:].any():
            raise Unsupported("a dataset holds whole episodes")
        obs = observation(rows["obs"], axes=2)
        return dataset.EpisodeGenerator(obs, rows["act"], rows["rew"], terminals, timeouts)()

    def in_order(self) -> Any:
        positions = map(self.buffer.buffer.__getitem__, range(self.buffer.transition_count))
        return dataset.TransitionMiniBatch.from_transitions(
            [self.picker(*each) for each in positions]
        )

    def _new(self, episodes: Any = None) -> Any:
        example = self.spec.example
        actions = {"action_space": CONTINUOUS, "action_size": example["act"].size}
        return dataset.ReplayBuffer(
            dataset.FIFOBuffer(self.spec.capacity),
            transition_picker=self.picker,
            episodes=episodes,
            observation_signature=signature(observation(example["obs"])),
            action_signature=signature(observation(example["act"])),
            reward_signature=signature(observation(example["rew"])),
            **(actions if TAKES_ACTIONS else {}),
        )


class Buffer(Episodes, BufferAdapter):
    obs_depths = (0, 1)
    merged_flags = True
    typed = True
    by_reference = ("load", "extend")  # an episode is a slice of the dataset's arrays

    @classmethod
    def stored_dtype(cls, key: str, given: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(np.float32)  # of every mini-batch

    def __init__(self, spec: BufferSpec) -> None:
        self.build(spec, dataset.BasicTransitionPicker())

    def __len__(self) -> int:
        return int(self.buffer.transition_count)

    def sample(self, count: int) -> Rows:
        return self._rows(self.buffer.sample_transition_batch(count))

    def ordered(self) -> Rows:
        return self._rows(self.in_order())

    def _rows(self, batch: Any) -> Rows:
        def shaped(column: Any, example: Any) -> Any:
            if isinstance(example, Mapping):
                return dict(zip(example, map(shaped, column, example.values()), strict=True))
            return column.reshape(len(column), *example.shape)

        columns = {
            "obs": batch.observations,
            "act": batch.actions,
            "rew": batch.rewards,
            "terminated": batch.terminals,
            "obs_next": batch.next_observations,
        }
        return {key: shaped(column, self.spec.example[key]) for key, column in columns.items()}


class Returns(Episodes, ReturnsAdapter):
    def __init__(self, spec: ReturnsSpec) -> None:
        self.gamma = spec.gamma
        self.build(spec, dataset.MultiStepTransitionPicker(spec.horizon, spec.gamma))

    def targets(self, value: Callable[[Array], Array], draws: int) -> tuple[Array, ...]:
        if not self.buffer.transition_count:  # it has no empty mini-batch
            act, obs = (np.zeros((0, *self.spec.example[key].shape)) for key in ("act", "obs"))
            return act, np.zeros(0), obs
        batch = self.in_order()
        discount = self.gamma**batch.intervals * (1 - batch.terminals)  # as its critics' loss does
        targets = batch.rewards[:, 0] + discount[:, 0] * value(batch.next_observations)
        return batch.actions, targets, batch.observations


def as_episodes(rows: Rows) -> list[Any]:
    """An episode that did not terminate ends with its last observation, in a row of its own."""
    ends = np.flatnonzero(rows["terminated"][:-1] | rows["truncated"][:-1]) + 1
    episodes = []
    for steps in np.split(np.arange(len(rows["rew"])), ends):
        terminated = bool(rows["terminated"][steps[-1]])
        padded = steps if terminated else np.append(steps, steps[-1])
        obs = rows["obs"][padded]
        if not terminated:
            obs[-1] = rows["obs_next"][steps[-1]]
        episodes.append(
            dataset.Episode(obs, rows["act"][padded], rows["rew"][padded, None], terminated)
        )
    return episodes


class TD3(TorchLearner):
    unit_actions = True
    multi_step = True
    seeding = "global"

    def __init__(self, spec: LearnerSpec) -> None:
        # Its loader takes a CUDA device only with its number.
        self.spec, self.device = (
            spec,
            spellings(spec.device)[-1] if "cuda" in spec.device else spec.device,
        )
        config = d3rlpy.algos.TD3PlusBCConfig if self.cloning else d3rlpy.algos.TD3Config
        encoder = d3rlpy.models.VectorEncoderFactory([spec.hidden] * 2)
        optimizer = optimizers.SGDFactory() if spec.optimizer == "sgd" else optimizers.AdamFactory()
        algorithm = config(
            actor_learning_rate=spec.learning_rate,
            critic_learning_rate=spec.learning_rate,
            actor_optim_factory=optimizer,
            critic_optim_factory=optimizer,
            actor_encoder_factory=encoder,
            critic_encoder_factory=encoder,
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler()
            if spec.normalize
            else None,
            gamma=spec.gamma,
            tau=spec.tau,
            target_smoothing_sigma=spec.noise_std,
            target_smoothing_clip=spec.noise_clip,
            update_actor_interval=spec.update_actor_freq,
            **({"alpha": spec.alpha} if self.cloning else {}),
        ).create(self.device)
        algorithm.create_impl((spec.obs_dim,), spec.act_dim)
        self._become(algorithm, spec)

    def give(self, rows: Rows) -> None:
        horizon = self.spec.horizon
        picker = (
            dataset.MultiStepTransitionPicker(horizon, self.spec.gamma) if horizon > 1 else None
        )
        buffer = dataset.create_infinite_replay_buffer(as_episodes(rows), picker)
        # As `fit` does.
        d3rlpy.algos.utility.build_scalers_with_transition_picker(self.algorithm, buffer)
        picked = [
            buffer.transition_picker(*buffer.buffer[i]) for i in range(buffer.transition_count)
        ]
        self.batch = dataset.TransitionMiniBatch.from_transitions(picked)

    def update(self, times: int) -> None:
        for _ in range(times):
            self.algorithm.update(self.batch)

    def act(self, obs: Array) -> Array:
        return np.asarray(self.algorithm.predict(obs))

    def save(self) -> bytes:
        with TemporaryDirectory() as folder:
            self.algorithm.save(f"{folder}/saved.d3")
            return Path(folder, "saved.d3").read_bytes()

    def restore(self, saved: bytes) -> None:
        with TemporaryDirectory() as folder:
            Path(folder, "saved.d3").write_bytes(saved)
            self._become(d3rlpy.load_learnable(f"{folder}/saved.d3", self.device), None)

    def _become(self, algorithm: Any, spec: LearnerSpec | None) -> None:
        self.algorithm, modules = algorithm, algorithm.impl.modules
        networks = (modules.policy, *modules.q_funcs, modules.targ_policy, *modules.targ_q_funcs)
        self.adopt(spec, *networks)


class TD3PlusBC(TD3):
    cloning = True
    normalizes = True


SUBJECTS = {
    "FIFOBuffer": Buffer,
    "MultiStepTransitionPicker": Returns,
    "TD3": TD3,
    "TD3PlusBC": TD3PlusBC,
}
