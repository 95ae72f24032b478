from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import mse_loss

import rlspec
from rlspec.normalization import Normalization
from rlspec_properties.adapters import ref
from tests.chapters.td3.specimens import td3bc
from tests.specimen import breaks


@breaks("td3bc.actor-step", "before its step", outcome="variant")
@td3bc
class StepsTheActorFirst(rlspec.TD3BC):
    def _step_critics(self, batch, target):
        if (self._updates + 1) % self.update_actor_freq == 0:
            super()._step_actor(batch)
        return super()._step_critics(batch, target)

    def _step_actor(self, batch):
        return torch.zeros(())


@breaks("td3bc.actor-step", "λ uses Q at the data's action", outcome="variant")
@td3bc
class WeighsByTheDatasAction(rlspec.TD3BC):
    def _actor_loss(self, q, action, batch):
        size = self.critic(batch.obs, batch.act).abs().mean().detach().clamp(min=1e-8)
        return -self.alpha / size * q.mean() + mse_loss(action, batch.act)


@breaks("td3bc.actor-step", "the gradient flows through λ")
@breaks("td3bc.finite", "NaN or infinity in policy")
@td3bc
class ForgetsToDetachLambda(rlspec.TD3BC):
    def _actor_loss(self, q, action, batch):
        return -self.alpha / q.abs().mean() * q.mean() + mse_loss(action, batch.act)


@breaks("td3bc.normalization", "the sample's, not the population's")
@td3bc
class UsesTheSampleDeviation(rlspec.TD3BC):
    def process_buffer(self, buffer):
        if self.normalize_obs:
            obs = buffer[:].obs
            std = obs.std(axis=0, ddof=1, dtype=np.float64)
            self._normalization = replace(Normalization.fit(obs), std=tuple(std))
        return super().process_buffer(buffer)


@breaks("td3bc.normalization", "acting does not normalise")
class ActsOnRawObservations(ref.TD3BC):
    def act(self, obs):
        return self.algorithm.policy(torch.from_numpy(obs)).detach().numpy()
