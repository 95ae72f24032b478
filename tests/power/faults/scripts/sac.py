"""SAC with a fixed temperature on Pendulum."""

import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss

GAMMA, TAU, ALPHA, BATCH, WARMUP = 0.99, 0.005, 0.2, 64, 500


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


def q_values(critics, obs, act):
    return [critic(torch.cat([obs, act], dim=1)).squeeze(1) for critic in critics]


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def draw(actor, obs):
    mean, log_std = actor(obs).chunk(2, dim=-1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
    raw = normal.rsample()
    unit = torch.tanh(raw)
    log_prob = normal.log_prob(raw) - torch.log(2 * (1 - unit**2) + 1e-6)
    return 2 * unit, log_prob.sum(dim=-1)


@torch.no_grad()
def td_target(actor, old_critics, rew, nxt, end):
    act, log_prob = draw(actor, nxt)
    value = torch.minimum(*q_values(old_critics, nxt, act))
    return rew + GAMMA * (1 - end) * (value - ALPHA * log_prob)


def main(steps=5000):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    env = gym.make("Pendulum-v1")
    actor, critics = mlp(3, 2), nn.ModuleList([mlp(4, 1), mlp(4, 1)])
    old_critics = copy.deepcopy(critics)
    actor_optim = torch.optim.Adam(actor.parameters(), lr=1e-3)
    critic_optim = torch.optim.Adam(critics.parameters(), lr=1e-3)
    replay = Replay(10_000, 3, (1,), np.float32)
    obs, _ = env.reset(seed=0)
    for step in range(1, steps + 1):
        if step <= WARMUP:
            act = rng.uniform(-2, 2, 1).astype(np.float32)
        else:
            with torch.no_grad():
                act = draw(actor, torch.as_tensor(obs))[0].numpy()
        nxt, rew, terminated, truncated, _ = env.step(act)
        replay.add(obs, act, rew, nxt, terminated)
        obs = env.reset()[0] if terminated or truncated else nxt
        if step <= WARMUP:
            continue
        s, a, r, s2, end = replay.sample(rng)
        y = td_target(actor, old_critics, r, s2, end)
        descend(critic_optim, sum(mse_loss(q, y) for q in q_values(critics, s, a)))
        fresh, log_prob = draw(actor, s)
        value = torch.minimum(*q_values(critics, s, fresh))
        descend(actor_optim, (ALPHA * log_prob - value).mean())
        with torch.no_grad():
            for old, new in zip(old_critics.parameters(), critics.parameters(), strict=True):
                old.lerp_(new, TAU)
    return replay, actor, critics, old_critics


if __name__ == "__main__":
    main()
