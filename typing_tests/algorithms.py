"""The diamond, as a consumer uses and extends it."""

from functools import partial
from typing import Any, assert_type

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlspec import (
    TD3,
    TD3BC,
    Actor,
    Batch,
    Critic,
    Importance,
    OfflineAlgorithm,
    OfflineAlgorithmFromOffPolicyAlgorithm,
    OffPolicyAlgorithm,
    ProcessedBuffer,
    ReplayBuffer,
    TD3Stats,
    Transitions,
    target_copy,
)


class Regression(OffPolicyAlgorithm[float]):
    def _update_with_batch(self, batch: Transitions) -> float:
        assert_type(batch.obs_bootstrap, Tensor)
        assert_type(batch.extra, Batch[Tensor])
        assert_type(batch.importance, Importance | None)
        return batch.rew_sum.mean().item()


class OfflineRegression(OfflineAlgorithmFromOffPolicyAlgorithm[float], Regression):
    not_saved = ("writer", "env")


def correct_use(buffer: ReplayBuffer) -> None:
    sgd = partial(torch.optim.SGD, lr=0.1)
    algorithm = TD3BC(
        policy=Actor(3, 1), critic=Critic(3, 1), critic2=Critic(3, 1), critic_optim=sgd
    )
    both: tuple[OfflineAlgorithm[TD3Stats], OffPolicyAlgorithm[TD3Stats]] = algorithm, algorithm
    stats = both[1].update(both[0].process_buffer(buffer), 256)
    assert_type(stats.critic1_loss, float)
    assert_type(stats.actor_loss, float | None)
    assert_type(algorithm.act(np.zeros(3)), NDArray[Any])

    assert_type(target_copy(nn.ModuleList([Critic(3, 1)])), nn.ModuleList)
    assert_type(target_copy(Critic(3, 1)), Critic)

    own = OfflineRegression(gamma=0.9, n_step_return_horizon=1, seed=0)
    assert_type(own.process_buffer(buffer), ProcessedBuffer)
    assert_type(algorithm.process_buffer(buffer), ProcessedBuffer)
    assert_type(own.update(own.process_buffer(buffer), None), float)


def misuse(plain: TD3, batch: Transitions, stats: TD3Stats) -> None:
    _: OfflineAlgorithm[TD3Stats] = plain  # type: ignore[assignment]
    TD3(policy=plain, critic=plain, critic2=plain, alpha=2.5)  # type: ignore[call-arg]
    TD3BC(policy=plain, critic=plain)  # type: ignore[call-arg]
    TD3BC(policy=plain, critic=plain, critic2=plain, tau="0.1")  # type: ignore[arg-type]
    OfflineAlgorithmFromOffPolicyAlgorithm(gamma=0.9, n_step_return_horizon=1, seed=0)  # type: ignore[abstract]
    plain.update(batch, 256)  # type: ignore[arg-type]
    print(batch.returns)  # type: ignore[attr-defined]
    print(stats.actor_loss + 1)  # type: ignore[operator]
