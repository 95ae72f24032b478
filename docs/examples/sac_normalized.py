import numpy as np
from sac import OfflineSAC

from rlspec import Array, ReplayBuffer


class NormalizedSAC(OfflineSAC):
    def _fit_statistics(self, buffer: ReplayBuffer) -> None:
        obs = buffer[:].leaf("obs")
        self.obs_mean: Array = obs.mean(axis=0)
        self.obs_std: Array = obs.std(axis=0) + 1e-3

    def _observe(self, obs: Array) -> Array:
        return np.asarray((obs - self.obs_mean) / self.obs_std)

    def act(self, obs: Array) -> Array:
        return super().act(self._observe(obs))
