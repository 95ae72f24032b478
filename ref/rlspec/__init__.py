"""The reference implementation of the rlspec data path.

Read it in this order: `leaves`, `batch`, `buffer`, `returns`, `algorithm`, `td3`, `offline` and
`td3bc`. The other modules serve these.
"""

from rlspec.algorithm import OffPolicyAlgorithm
from rlspec.batch import Batch, BatchProtocol
from rlspec.buffer import Indices, ReplayBuffer
from rlspec.conversion import to_numpy, to_torch
from rlspec.leaves import Array, Leaf
from rlspec.networks import Actor, Critic, polyak_step, target_copy
from rlspec.offline import OfflineAlgorithm, OfflineAlgorithmFromOffPolicyAlgorithm
from rlspec.prioritized import PrioritizedReplayBuffer
from rlspec.processed import ProcessedBuffer
from rlspec.returns import Windows, n_step_windows
from rlspec.sequences import Slices, frame_stacks, sample_slices
from rlspec.td3 import TD3, TD3Stats
from rlspec.td3bc import TD3BC
from rlspec.transitions import Importance, Transitions
from rlspec.vector import VectorReplayBuffer

__all__ = [
    "TD3",
    "TD3BC",
    "Actor",
    "Array",
    "Batch",
    "BatchProtocol",
    "Critic",
    "Importance",
    "Indices",
    "Leaf",
    "OffPolicyAlgorithm",
    "OfflineAlgorithm",
    "OfflineAlgorithmFromOffPolicyAlgorithm",
    "PrioritizedReplayBuffer",
    "ProcessedBuffer",
    "ReplayBuffer",
    "Slices",
    "TD3Stats",
    "Transitions",
    "VectorReplayBuffer",
    "Windows",
    "frame_stacks",
    "n_step_windows",
    "polyak_step",
    "sample_slices",
    "target_copy",
    "to_numpy",
    "to_torch",
]
