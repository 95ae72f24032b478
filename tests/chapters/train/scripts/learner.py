"""A sound learner, for the scripts that differ in how they get their rows."""

import copy

import numpy as np
import torch
from torch import nn


class Learner:
    def __init__(self, obs_size, action_size=1):
        self.rows = []
        self.q = nn.Sequential(nn.Linear(obs_size + action_size, 16), nn.Tanh(), nn.Linear(16, 1))
        self.target = copy.deepcopy(self.q)
        self.optimiser = torch.optim.SGD(self.q.parameters(), 0.05)

    def update(self):
        picks = [self.rows[i] for i in np.random.randint(len(self.rows), size=128)]
        obs, action, reward, obs_next, done = (
            torch.tensor(np.array(column), dtype=torch.float32).reshape(128, -1)
            for column in zip(*picks, strict=True)
        )
        value = self.target(torch.cat([obs_next, 0 * action], 1)).detach()
        error = self.q(torch.cat([obs, action], 1)) - (reward + 0.99 * (1 - done) * value)
        self.optimiser.zero_grad()
        error.square().mean().backward()
        self.optimiser.step()
        with torch.no_grad():
            for old, new in zip(self.target.parameters(), self.q.parameters(), strict=True):
                old.lerp_(new, 0.1)


def train(env, steps=2000):
    learner, (obs, _) = Learner(env.observation_space.shape[0]), env.reset()
    for step in range(steps):
        action = env.action_space.sample()
        obs_next, reward, terminated, truncated, _ = env.step(action)
        learner.rows.append((obs, action, reward, obs_next, terminated))
        obs = env.reset()[0] if terminated or truncated else obs_next
        if step >= 100:
            learner.update()
