"""TorchRL and TensorDict."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorData, TensorDict
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl import data
from torchrl.envs.transforms import MultiStepTransform
from torchrl.objectives import TD3BCLoss

from rlspec_properties.adapters import torch_parts as parts
from rlspec_properties.chapters.batch.protocol import ConverterAdapter
from rlspec_properties.chapters.buffer.protocol import BufferAdapter, BufferSpec
from rlspec_properties.chapters.returns.protocol import ReturnsAdapter, ReturnsSpec
from rlspec_properties.chapters.td3.protocol import LearnerAdapter as LearnerAdapter
from rlspec_properties.chapters.td3.protocol import LearnerSpec as LearnerSpec
from rlspec_properties.chapters.td3.protocol import Weights as Weights
from rlspec_properties.chapters.td3.torch_learner import TorchLearner as TorchLearner
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Row, Rows
from rlspec_properties.core.verdicts import Unsupported


class Converter(ConverterAdapter):
    """A TensorDict converts as it is built. `to` casts and moves, and `numpy` gives views."""

    views = True

    def build(self, tree: dict[str, Any]) -> Any:
        return TensorDict(tree, [])

    def entries(self, node: Any) -> Mapping[str, object] | None:
        if not isinstance(node, TensorDict | dict):
            return None
        return {k: v.data if isinstance(v, NonTensorData) else v for k, v in node.items()}

    def to_torch(self, batch: Any, dtype: torch.dtype | None, device: str) -> Any:
        return batch.to(device=device, dtype=dtype)

    def to_numpy(self, batch: Any) -> Any:
        return batch.detach().cpu().numpy()  # the sequence that the docs of `numpy` prescribe


class CloningConverter(Converter):
    views = False

    def to_torch(self, batch: Any, dtype: torch.dtype | None, device: str) -> Any:
        return super().to_torch(batch.clone(), dtype, device)

    def to_numpy(self, batch: Any) -> Any:
        return super().to_numpy(batch.clone())


def as_steps(rows: Rows) -> Any:
    """One row or several in TorchRL's layout, where the outcome of a step is under "next"."""
    outcome = {
        "reward": rows["rew"],
        "terminated": rows["terminated"],
        "truncated": rows["truncated"],
        "done": rows["terminated"] | rows["truncated"],
    }
    following = {key: np.asarray(value)[..., None] for key, value in outcome.items()}
    entries = {
        **{key: rows[key] for key in rows.keys() - {"obs", "act", "rew", "obs_next", *outcome}},
        "observation": rows["obs"],
        "action": rows["act"],
        "next": {**following, "observation": rows["obs_next"]},
    }
    return as_tensors(entries, np.shape(rows["terminated"]))


def as_tensors(entry: Any, batch_size: tuple[int, ...]) -> Any:
    """Tensors that share the arrays' memory, as TensorDict itself would make, but more slowly."""
    if isinstance(entry, Mapping):
        return TensorDict({k: as_tensors(v, batch_size) for k, v in entry.items()}, batch_size)
    array = np.asarray(entry)
    return torch.from_numpy(array) if array.dtype.kind in "biuf" else entry


def as_rows(steps: Any) -> Rows:
    rows = steps.to_dict()
    following = rows.pop("next")
    return {
        "obs": rows.pop("observation"),
        "act": rows.pop("action"),
        "rew": following["reward"][:, 0],
        "terminated": following["terminated"][:, 0],
        "truncated": following["truncated"][:, 0],
        "obs_next": following["observation"],
        **rows,
    }


def replay_buffer(spec: BufferSpec, **settings: Any) -> Any:
    storage = data.LazyTensorStorage(spec.capacity, device=spec.device)
    return data.TensorDictReplayBuffer(storage=storage, **settings)


class Buffer(BufferAdapter):
    obs_depths = (0, 1, 2)
    extra_columns = True
    views = ("contents",)  # a slice of a tensor storage is a slice of its tensors

    def __init__(self, spec: BufferSpec) -> None:
        # It draws on its storage's device, and the simulated one has no generator.
        if spec.device == "sim":
            raise Unsupported("the simulated device has no generator")
        self.generator = torch.Generator(spec.device).manual_seed(spec.seed)
        self.buffer = self.build(spec)

    def build(self, spec: BufferSpec) -> Any:
        return replay_buffer(spec, generator=self.generator)

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, row: Row) -> None:
        self.buffer.add(as_steps(row))

    def extend(self, rows: Rows) -> None:
        self.buffer.extend(as_steps(rows))

    def reset(self) -> None:
        self.buffer.empty()

    def sample(self, count: int) -> Rows:
        return as_rows(self.buffer.sample(count))

    def contents(self) -> Rows:
        return as_rows(self.buffer[:])

    def shuffled(self) -> Rows:
        usual = self.buffer.set_sampler(data.SamplerWithoutReplacement())
        self.buffer.set_rng(self.generator)
        try:
            return self.sample(len(self))
        finally:
            self.buffer.set_sampler(usual)

    def get(self, index: Array) -> Rows:
        return as_rows(self.buffer[torch.from_numpy(index)])


class PlainBuffer(Buffer):
    refuses_extend = ("empty",)

    def build(self, spec: BufferSpec) -> Any:
        storage = data.LazyTensorStorage(spec.capacity, device=spec.device)
        return data.ReplayBuffer(storage=storage, generator=self.generator)

    def sample(self, count: int) -> Rows:
        steps, info = self.buffer.sample(count, return_info=True)
        return {**as_rows(steps), "index": info["index"]}


class Actor(nn.Module):
    def __init__(self, obs_dim: int, act_dim: int, hidden: int, max_action: float) -> None:
        super().__init__()
        self.layers, self.max_action = parts.perceptron(obs_dim, hidden, act_dim), max_action

    def forward(self, obs: Tensor) -> Any:
        return self.max_action * self.layers(obs).tanh()


class Critic(nn.Module):
    def __init__(self, obs_dim: int, act_dim: int, hidden: int) -> None:
        super().__init__()
        self.layers = parts.perceptron(obs_dim + act_dim, hidden, 1)

    def forward(self, obs: Tensor, act: Tensor) -> Any:
        return self.layers(torch.cat([obs, act], -1))


def build_loss(
    loss_class: Any,
    sizes: tuple[int, int, int],
    max_action: float,
    gamma: float,
    device: str,
    **settings: float,
) -> Any:
    actor, critic = Actor(*sizes, max_action).to(device), Critic(*sizes).to(device)
    loss = loss_class(
        TensorDictModule(actor, ["observation"], ["action"]),
        TensorDictModule(critic, ["observation", "action"], ["state_action_value"]),
        bounds=(-max_action, max_action),
        **settings,
    )
    loss.make_value_estimator(gamma=gamma)
    return loss


@cache
def value_estimator(gamma: float, device: str) -> Any:
    return build_loss(TD3BCLoss, (1, 1, 1), 1.0, gamma, device).value_estimator


class Returns(ReturnsAdapter):
    """The transform's rows, turned into targets by the estimator of a `TD3BCLoss`."""

    @classmethod
    def held_back(cls, horizon: int) -> int:
        return horizon

    def __init__(self, spec: ReturnsSpec) -> None:
        self.spec = spec
        self.buffer = replay_buffer(spec, transform=MultiStepTransform(spec.horizon, spec.gamma))

    def add(self, row: Row) -> None:
        self.buffer.extend(as_steps(row).unsqueeze(0))  # the transform works on `extend`

    def extend(self, rows: Rows) -> None:
        self.buffer.extend(as_steps(rows))

    def reset(self) -> None:
        self.buffer.empty()

    def targets(self, value: Callable[[Array], Array], draws: int) -> tuple[Array, ...]:
        steps = self.buffer[:].clone()
        values = torch.from_numpy(value(parts.array(steps["next", "observation"])))
        steps["next", "state_action_value"] = values[:, None].to(self.spec.device)
        targets = value_estimator(self.spec.gamma, self.spec.device).value_estimate(steps)
        return parts.array(steps["action"]), parts.array(targets)[:, 0], steps["observation"]


SUBJECTS = {
    "TensorDict": Converter,
    "TensorDict.clone": CloningConverter,
    "TensorDictReplayBuffer": Buffer,
    "ReplayBuffer": PlainBuffer,
    "MultiStepTransform+TD3BCLoss": Returns,
}
