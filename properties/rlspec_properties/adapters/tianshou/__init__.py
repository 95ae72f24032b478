"""Tianshou. Release 2 split each policy from its algorithm; both layouts are tried."""

from collections.abc import Callable
from functools import partial
from importlib import import_module, util
from typing import Any

import gymnasium
import torch
from tianshou import data
from torch import Tensor, nn

from rlspec_properties.adapters import torch_parts as parts
from rlspec_properties.adapters.by_name import NamedBuffer, NamedOffline, adapt
from rlspec_properties.chapters.buffer.protocol import BufferAdapter
from rlspec_properties.chapters.offline.protocol import Which
from rlspec_properties.chapters.returns.protocol import ReturnsAdapter, ReturnsSpec
from rlspec_properties.chapters.td3.protocol import LearnerAdapter as LearnerAdapter
from rlspec_properties.chapters.td3.protocol import LearnerSpec
from rlspec_properties.chapters.td3.protocol import Weights as Weights
from rlspec_properties.chapters.td3.torch_learner import TorchLearner, TorchNetworks
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Row, Rows, select
from rlspec_properties.core.verdicts import Unsupported

SPLIT = util.find_spec("tianshou.algorithm") is not None
algorithms: Any = import_module("tianshou.algorithm" if SPLIT else "tianshou.policy")
BatchMethods: Any = adapt(data.Batch)


class Converter(BatchMethods):  # type: ignore[misc]
    def free_to_torch(self, value: Any, dtype: torch.dtype | None, device: str) -> Any:
        return data.to_torch(value, dtype, device)

    def free_to_numpy(self, value: Any) -> Any:
        return data.to_numpy(value)


class Buffer(NamedBuffer):
    buffer_class = data.ReplayBuffer
    batch_class = data.Batch
    seeding = "own" if hasattr(data.ReplayBuffer(1), "_random_state") else "global"
    obs_depths = (0, 1, 2)
    extra_columns = True
    by_reference = ("load",)  # from_data is for HDF5 datasets, and "manages" the batch it is given

    def extend(self, rows: Rows) -> None:
        self.buffer.update(self.from_data(rows) if len(rows["rew"]) else data.ReplayBuffer(1))


class CompactBuffer(Buffer):
    """`ignore_obs_next`: a row with no successor gets its own `obs` as `obs_next`."""

    buffer_class = partial(data.ReplayBuffer, ignore_obs_next=True)
    lacks_obs_next = ("terminated", "truncated", "newest")
    load = BufferAdapter.load  # from_data takes no options

    def extend(self, rows: Rows) -> None:
        if len(rows["rew"]) > 10_000:
            raise Unsupported("too many rows to add one by one")
        self.buffer.update(filled(rows, ignore_obs_next=True))


def filled(rows: Rows, **options: bool) -> Any:
    """A buffer that was given the rows as a collector gives them."""
    buffer = data.ReplayBuffer(max(len(rows["rew"]), 1), **options)
    for position in range(len(rows["rew"])):
        buffer.add(data.Batch(select(rows, position)))
    return buffer


class Returns(ReturnsAdapter):
    def __init__(self, spec: ReturnsSpec) -> None:
        self.spec, self.store = spec, Buffer(spec)

    def add(self, row: Row) -> None:
        self.store.add(row)

    def extend(self, rows: Rows) -> None:
        self.store.extend(rows)

    def load(self, rows: Rows) -> None:
        self.store.load(rows)

    def reset(self) -> None:
        self.store.reset()

    def targets(self, value: Callable[[Array], Array], draws: int) -> tuple[Array, ...]:
        def target_q(buffer: Any, indices: Array) -> Tensor:
            return torch.from_numpy(value(buffer[indices].obs_next))[:, None]

        base = algorithms.Algorithm if SPLIT else algorithms.BasePolicy
        batch, indices = self.store.buffer.sample(0)
        base.compute_nstep_return(
            batch, self.store.buffer, indices, target_q, self.spec.gamma, self.spec.horizon
        )
        return batch.act, parts.array(batch.returns)[:, 0], batch.obs


class Actor(nn.Module):
    """Tianshou hands its networks numpy, and takes back a hidden state beside the action."""

    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__()
        self.layers = parts.perceptron(spec.obs_dim, spec.hidden, spec.act_dim).to(spec.device)
        self.max_action, self.device = spec.max_action, spec.device

    def forward(self, obs: Array, state: object = None, info: object = None) -> tuple[Tensor, None]:
        return self.max_action * self.layers(torch.as_tensor(obs).to(self.device)).tanh(), None


class Critic(nn.Module):
    def __init__(self, spec: LearnerSpec) -> None:
        super().__init__()
        self.layers = parts.perceptron(spec.obs_dim + spec.act_dim, spec.hidden, 1).to(spec.device)
        self.device = spec.device

    def forward(self, obs: Array, act: Array | Tensor) -> Any:
        return self.layers(torch.cat([torch.as_tensor(x).to(self.device) for x in (obs, act)], 1))


def build_algorithm(spec: LearnerSpec, cloning: bool) -> Any:
    actor, critic, critic2 = Actor(spec), Critic(spec), Critic(spec)
    space = gymnasium.spaces.Box(-spec.max_action, spec.max_action, (spec.act_dim,))
    acting = {
        "actor": actor,
        "action_space": space,
        "action_scaling": False,
        "action_bound_method": None,
    }
    settings = {
        "critic": critic,
        "critic2": critic2,
        "tau": spec.tau,
        "gamma": spec.gamma,
        "policy_noise": spec.noise_std,
        "noise_clip": spec.noise_clip,
        "update_actor_freq": spec.update_actor_freq,
        **({"alpha": spec.alpha} if cloning else {}),
    }
    name, optimizer = "TD3BC" if cloning else "TD3", parts.optimizer_class(spec)
    if SPLIT:
        factory = algorithms.optim.TorchOptimizerFactory(optimizer, lr=spec.learning_rate)
        policy = algorithms.modelfree.ddpg.ContinuousDeterministicPolicy(**acting)
        settings.update(policy=policy, policy_optim=factory, critic_optim=factory)
        algorithm = getattr(algorithms, name)(**settings, n_step_return_horizon=spec.horizon)
    else:
        for key, network in (("actor", actor), ("critic", critic), ("critic2", critic2)):
            settings[f"{key}_optim"] = optimizer(network.parameters(), lr=spec.learning_rate)
        policy = algorithm = getattr(algorithms, f"{name}Policy")(
            **acting, **settings, estimation_step=spec.horizon
        )
    policy.is_within_training_step = True  # as its trainers set it
    return algorithm


class Algorithm(TorchNetworks):
    multi_step = True
    seeding = "global"

    def build(self, spec: LearnerSpec) -> None:
        algorithm = self.algorithm = build_algorithm(spec, self.cloning)
        actor = (algorithm.policy if SPLIT else algorithm).actor
        lagged = algorithm.actor_old, algorithm.critic_old, algorithm.critic2_old
        self.adopt(spec, actor, algorithm.critic, algorithm.critic2, *lagged)


class TD3(Algorithm, TorchLearner):
    def __init__(self, spec: LearnerSpec) -> None:
        self.build(spec)

    def give(self, rows: Rows) -> None:
        self.buffer = filled(rows)

    def update(self, times: int) -> None:
        for _ in range(times):
            self.algorithm.update(buffer=self.buffer, sample_size=0)

    def save(self) -> bytes:
        if not SPLIT:
            raise Unsupported("this release leaves the optimisers for the caller to save")
        return parts.serialized(self.algorithm.state_dict())

    def restore(self, saved: bytes) -> None:
        self.algorithm.load_state_dict(parts.deserialized(saved))


class TD3BC(TD3):
    cloning = True


class Offline(Algorithm, NamedOffline):
    cloning = True

    def __init__(self, spec: LearnerSpec, capacity: int) -> None:
        self.build(spec)
        self.buffers = {"source": data.ReplayBuffer(capacity)}
        if SPLIT and self.algorithm.process_buffer.__qualname__.startswith("OfflineAlgorithm."):
            raise Unsupported("process_buffer returns its argument, so there is nothing to check")

    def add(self, which: Which, row: Row) -> None:
        self.buffers[which].add(data.Batch(dict(row)))

    def update(self) -> None:
        self.algorithm.update(buffer=self.buffers["processed"], sample_size=0)


SUBJECTS = {
    "Batch": Converter,
    "ReplayBuffer": Buffer,
    "ReplayBuffer(ignore_obs_next)": CompactBuffer,
    "compute_nstep_return": Returns,
    "TD3": TD3,
    "TD3BC": TD3BC,
    "TD3BC.process_buffer": Offline,
}
