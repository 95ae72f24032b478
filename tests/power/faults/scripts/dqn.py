"""DQN on CartPole."""

import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss

GAMMA, BATCH, WARMUP, TARGET_PERIOD = 0.99, 64, 500, 100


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


def main(steps=5000):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    env = gym.make("CartPole-v1")
    net = mlp(4, 2)
    target = copy.deepcopy(net)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
    replay = Replay(10_000, 4, (), np.int64)
    obs, _ = env.reset(seed=0)
    for step in range(1, steps + 1):
        if step <= WARMUP or rng.random() < 0.1:
            act = int(rng.integers(2))
        else:
            with torch.no_grad():
                act = int(net(torch.as_tensor(obs)).argmax())
        nxt, rew, terminated, truncated, _ = env.step(act)
        replay.add(obs, act, rew, nxt, terminated)
        obs = nxt
        if terminated or truncated:
            obs, _ = env.reset()
        if step > WARMUP:
            update(net, target, optimizer, replay.sample(rng))
            if step % TARGET_PERIOD == 0:
                target.load_state_dict(net.state_dict())
    return replay, net, target


if __name__ == "__main__":
    main()
