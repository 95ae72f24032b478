"""TD3+BC: Fujimoto and Gu, arXiv:2106.06860."""

from dataclasses import asdict
from typing import Any

from torch import Tensor, nn

from rlspec.algorithm import OfflineAlgorithmFromOffPolicyAlgorithm
from rlspec.buffer import ReplayBuffer
from rlspec.formulas import td3bc_actor_loss
from rlspec.leaves import Array
from rlspec.networks import adam
from rlspec.normalization import Normalization
from rlspec.settings import non_negative
from rlspec.stats import TD3Stats
from rlspec.td3 import TD3, OptimizerFactory
from rlspec.transitions import Transitions, finite


class TD3BC(OfflineAlgorithmFromOffPolicyAlgorithm[TD3Stats], TD3):
    """TD3 made offline, with a cloning term in the actor's loss and normalised observations.

    `alpha` weighs Q against cloning. The first `process_buffer` fits the normalisation for good.
    """

    def __init__(
        self,
        *,
        policy: nn.Module,
        critic: nn.Module,
        critic2: nn.Module,
        policy_optim: OptimizerFactory = adam,
        critic_optim: OptimizerFactory = adam,
        max_action: float = 1.0,
        gamma: float = 0.99,
        tau: float = 0.005,
        update_actor_freq: int = 2,
        n_step_return_horizon: int = 1,
        policy_noise: float = 0.2,
        noise_clip: float = 0.5,
        alpha: float = 2.5,
        normalize_obs: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(
            policy=policy,
            critic=critic,
            critic2=critic2,
            policy_optim=policy_optim,
            critic_optim=critic_optim,
            max_action=max_action,
            gamma=gamma,
            tau=tau,
            update_actor_freq=update_actor_freq,
            n_step_return_horizon=n_step_return_horizon,
            policy_noise=policy_noise,
            noise_clip=noise_clip,
            seed=seed,
        )
        self.alpha = non_negative("alpha", alpha)
        self.normalize_obs = normalize_obs
        self._normalization: Normalization | None = None

    def _actor_loss(self, q: Tensor, action: Tensor, batch: Transitions) -> Tensor:
        return td3bc_actor_loss(q, action, batch.act, self.alpha)

    def process_buffer(self, buffer: ReplayBuffer) -> ReplayBuffer:
        before = self._normalization
        if self.normalize_obs and before is None and len(buffer):
            self._normalization = Normalization.fit(finite("obs", buffer.get(slice(None), "obs")))
        try:
            return super().process_buffer(buffer)
        except BaseException:
            self._normalization = before  # data that was refused must not set the statistics
            raise

    def _observe(self, obs: Array) -> Array:
        if not self.normalize_obs:
            return obs
        if self._normalization is None:
            raise RuntimeError("no normalisation yet: call process_buffer or load a saved state")
        return self._normalization(obs)

    def _preprocessing(self) -> dict[str, object]:
        return {**super()._preprocessing(), "normalisation": self._normalization}

    def _settings(self) -> dict[str, object]:
        return {**super()._settings(), "algorithm": "TD3BC"}

    def get_extra_state(self) -> dict[str, Any]:
        return {
            **super().get_extra_state(),
            "normalize_obs": self.normalize_obs,
            "normalization": self._normalization and asdict(self._normalization),
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        if state.get("normalize_obs") != self.normalize_obs:
            raise ValueError(f"the state is not of a TD3BC with normalize_obs={self.normalize_obs}")
        self._normalization = state["normalization"] and Normalization(**state["normalization"])
