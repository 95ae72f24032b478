"""The rules of rlspec, and the protocols through which they check any implementation.

Importing this loads neither torch nor Hypothesis. The pytest helper is in `testing`, and the
Hypothesis strategies are in `strategies`.
"""

from rlspec_properties.chapters.batch.protocol import ConverterAdapter
from rlspec_properties.chapters.buffers.protocol import (
    BufferAdapter,
    BufferSpec,
    PriorityAdapter,
    PriorityVectorAdapter,
    ReturnsAdapter,
    SavingAdapter,
    SliceAdapter,
    StackAdapter,
    VectorAdapter,
    VectorReturnsAdapter,
    VectorWritingAdapter,
)
from rlspec_properties.chapters.dataset.protocol import LoaderAdapter
from rlspec_properties.chapters.offline.protocol import OfflineAdapter
from rlspec_properties.chapters.td3.protocol import LearnerAdapter, LearnerSpec, Weights
from rlspec_properties.chapters.td3.torch_learner import TorchLearner
from rlspec_properties.core.case import Case
from rlspec_properties.core.rows import Row, Rows
from rlspec_properties.core.verdicts import Unsupported

__all__ = [
    "BufferAdapter",
    "BufferSpec",
    "ConverterAdapter",
    "LearnerAdapter",
    "LearnerSpec",
    "LoaderAdapter",
    "OfflineAdapter",
    "PriorityAdapter",
    "PriorityVectorAdapter",
    "ReturnsAdapter",
    "Row",
    "Rows",
    "SavingAdapter",
    "SliceAdapter",
    "StackAdapter",
    "TorchLearner",
    "Unsupported",
    "VectorAdapter",
    "VectorReturnsAdapter",
    "VectorWritingAdapter",
    "Weights",
    "replay",
]


def replay(target: str, subject: str, rule: str, case: Case, device: str = "cpu") -> int:
    """Try one case of one rule and print the outcome, as the repro script of a report does.

    Returns an exit code: 1 while the case fails, 0 once it does not, and 2 if it cannot be tried.
    """
    from rlspec_properties.cli import replay as command

    return command.replay(target, subject, rule, case, device)
