import io
from pathlib import Path

import numpy as np
import torch

from rlspec import TD3BC, Actor, Batch, Critic, ReplayBuffer

DATA = Path(__file__).parents[1] / "data"


def row(number, **changes):
    fields = {"obs": np.float32([number]), "act": np.float32([0]), "rew": 1.0}
    flags = {"terminated": False, "truncated": False}
    return {**fields, **flags, "obs_next": np.float32([number + 1]), **changes}


def filled(capacity, *rows):
    buffer = ReplayBuffer(capacity)
    for each in rows:
        buffer.add(each if isinstance(each, dict) else row(each))
    return buffer


def columns(*rows):
    return filled(len(rows), *rows)[:]


def numbers(rows):
    return (rows if isinstance(rows, Batch) else rows[:]).obs[:, 0].tolist()


def learner(cls=TD3BC, weights_seed=0, **settings):
    torch.manual_seed(weights_seed)
    networks = {
        "policy": Actor(1, 1, hidden=4),
        "critic": Critic(1, 1, 4),
        "critic2": Critic(1, 1, 4),
    }
    return cls(**{**networks, **settings})


def steps(count=6):
    return filled(count, *range(count))


def weights(algorithm):
    return torch.cat([weight.detach().flatten() for weight in algorithm.parameters()])


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def contents(buffer):
    """All that a buffer shows without a draw, as plain values."""
    batch, indices = buffer.sample(0)
    leaves = {path: (leaf.dtype, leaf.tolist()) for path, leaf in batch.leaves()}
    return leaves, indices.tolist(), buffer.state_dict().get("top_mass")
