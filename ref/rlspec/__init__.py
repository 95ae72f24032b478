"""The reference implementation of the rlspec data path.

Read it in this order: `leaves`, `batch`, `buffer`, `returns`, `algorithm`, `td3`, `td3bc`.
Then `vector`, `prioritized` and `sequences`, which build on `buffer`.
"""

from rlspec.algorithm import (
    OfflineAlgorithm,
    OfflineAlgorithmFromOffPolicyAlgorithm,
    OffPolicyAlgorithm,
)
from rlspec.batch import Batch, BatchProtocol
from rlspec.buffer import ReplayBuffer
from rlspec.conversion import to_numpy, to_torch
from rlspec.leaves import Leaf
from rlspec.networks import Actor, Critic
from rlspec.prioritized import PrioritizedReplayBuffer
from rlspec.returns import n_step_windows
from rlspec.sequences import Slices, frame_stacks, sample_slices
from rlspec.stats import TD3Stats
from rlspec.td3 import TD3
from rlspec.td3bc import TD3BC
from rlspec.transitions import Transitions
from rlspec.vector import VectorReplayBuffer

__all__ = [
    "TD3",
    "TD3BC",
    "Actor",
    "Batch",
    "BatchProtocol",
    "Critic",
    "Leaf",
    "OffPolicyAlgorithm",
    "OfflineAlgorithm",
    "OfflineAlgorithmFromOffPolicyAlgorithm",
    "PrioritizedReplayBuffer",
    "ReplayBuffer",
    "Slices",
    "TD3Stats",
    "Transitions",
    "VectorReplayBuffer",
    "frame_stacks",
    "n_step_windows",
    "sample_slices",
    "to_numpy",
    "to_torch",
]
