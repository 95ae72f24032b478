"""TD3 on Pendulum. Actions lie within 2 of zero."""

import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn.functional import mse_loss

GAMMA, TAU, BATCH, WARMUP, DELAY = 0.99, 0.005, 64, 500, 2
NOISE_STD, NOISE_CLIP = 0.2, 0.5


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


def policy(actor, obs):
    return 2 * torch.tanh(actor(obs))


@torch.no_grad()
def td_target(old_actor, old_critics, rew, nxt, end):
    act = policy(old_actor, nxt)
    noise = (NOISE_STD * torch.randn_like(act)).clamp(-NOISE_CLIP, NOISE_CLIP)
    q1, q2 = q_values(old_critics, nxt, (act + noise).clamp(-2, 2))
    return rew + GAMMA * (1 - end) * torch.minimum(q1, q2)


@torch.no_grad()
def polyak(old, new):
    for lagging, weight in zip(old.parameters(), new.parameters(), strict=True):
        lagging.lerp_(weight, TAU)


def main(steps=5000):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    env = gym.make("Pendulum-v1")
    actor, critics = mlp(3, 1), nn.ModuleList([mlp(4, 1), mlp(4, 1)])
    old_actor, old_critics = copy.deepcopy(actor), copy.deepcopy(critics)
    actor_optim = torch.optim.Adam(actor.parameters(), lr=1e-3)
    critic_optim = torch.optim.Adam(critics.parameters(), lr=1e-3)
    replay = Replay(10_000, 3, (1,), np.float32)
    obs, _ = env.reset(seed=0)
    for step in range(1, steps + 1):
        with torch.no_grad():
            mean = policy(actor, torch.as_tensor(obs)).numpy()
        act = rng.uniform(-2, 2, 1) if step <= WARMUP else mean + rng.normal(0, 0.2, 1)
        act = act.clip(-2, 2).astype(np.float32)
        nxt, rew, terminated, truncated, _ = env.step(act)
        replay.add(obs, act, rew, nxt, terminated)
        obs = env.reset()[0] if terminated or truncated else nxt
        if step <= WARMUP:
            continue
        s, a, r, s2, end = replay.sample(rng)
        y = td_target(old_actor, old_critics, r, s2, end)
        descend(critic_optim, sum(mse_loss(q, y) for q in q_values(critics, s, a)))
        if step % DELAY == 0:
            descend(actor_optim, -q_values(critics, s, policy(actor, s))[0].mean())
            polyak(old_actor, actor)
            polyak(old_critics, critics)
    return replay, actor, critics, old_actor, old_critics


if __name__ == "__main__":
    main()
