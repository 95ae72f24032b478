"""DQN on four CartPoles, which reset on the step after an ending."""

import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss

GAMMA, BATCH, WARMUP, TARGET_PERIOD, ENVS = 0.99, 64, 500, 50, 4


class Replay:
    def __init__(self, size, obs_dim, act_shape, act_dtype):
        self.obs = np.zeros((size, obs_dim), np.float32)
        self.act = np.zeros((size, *act_shape), act_dtype)
        self.rew = np.zeros(size, np.float32)
        self.nxt = np.zeros((size, obs_dim), np.float32)
        self.end = np.zeros(size, np.float32)
        self.columns = (self.obs, self.act, self.rew, self.nxt, self.end)
        self.size, self.count = size, 0

    def add(self, *row):
        for column, value in zip(self.columns, row, strict=True):
            column[self.count % self.size] = value
        self.count += 1

    def sample(self, rng):
        rows = rng.integers(min(self.count, self.size), size=BATCH)
        return [torch.as_tensor(column[rows]) for column in self.columns]


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, outputs))


@torch.no_grad()
def td_target(target, rew, nxt, end):
    return rew + GAMMA * (1 - end) * target(nxt).max(dim=1).values


def update(net, target, optimizer, batch):
    obs, act, rew, nxt, end = batch
    q = net(obs).gather(1, act[:, None]).squeeze(1)
    loss = mse_loss(q, td_target(target, rew, nxt, end))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def main(steps=12_000):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    envs = gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * ENVS)
    net = mlp(4, 2)
    target = copy.deepcopy(net)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
    replay = Replay(20_000, 4, (), np.int64)
    obs, _ = envs.reset(seed=0)
    resetting, updates = np.zeros(ENVS, bool), 0
    for step in range(ENVS, steps + 1, ENVS):
        with torch.no_grad():
            greedy = net(torch.as_tensor(obs)).argmax(dim=1).numpy()
        explore = rng.random(ENVS) < (1.0 if step <= WARMUP else 0.1)
        act = np.where(explore, rng.integers(2, size=ENVS), greedy)
        nxt, rew, terminated, truncated, _ = envs.step(act)
        for i in np.flatnonzero(~resetting):
            replay.add(obs[i], act[i], rew[i], nxt[i], terminated[i])
        obs, resetting = nxt, terminated | truncated
        if step > WARMUP:
            update(net, target, optimizer, replay.sample(rng))
            updates += 1
            if updates % TARGET_PERIOD == 0:
                target.load_state_dict(net.state_dict())
    return replay, net, target


if __name__ == "__main__":
    main()
