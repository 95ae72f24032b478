"""Hypothesis strategies and the cases that they draw, for rules and for your own properties.

Repro scripts import their cases from here by name, so each name stays for good.
"""

from rlspec_properties.chapters.batch.cases import Conversion, Foreign, LeafRecipe
from rlspec_properties.chapters.batch.strategies import conversions, leaves
from rlspec_properties.chapters.buffer.cases import (
    Add,
    Draws,
    Extend,
    History,
    Load,
    Loop,
    OddRow,
    Read,
    Reset,
)
from rlspec_properties.chapters.buffer.schema import Schema
from rlspec_properties.chapters.buffer.strategies import histories, transitions
from rlspec_properties.chapters.dataset.cases import DatasetFile
from rlspec_properties.chapters.priority.cases import (
    Churn,
    OddUpdate,
    Prioritize,
    PriorityHistory,
    PriorityVectorHistory,
)
from rlspec_properties.chapters.saved.cases import Checkpoint, Save
from rlspec_properties.chapters.sequence.cases import SequenceHistory, SequenceVectorHistory
from rlspec_properties.chapters.td3.cases import Probe, Problem, Treadmill
from rlspec_properties.chapters.td3.strategies import problems
from rlspec_properties.chapters.vector.cases import Advance, VectorHistory

Leaf = LeafRecipe

__all__ = [
    "Add",
    "Advance",
    "Checkpoint",
    "Churn",
    "Conversion",
    "DatasetFile",
    "Draws",
    "Extend",
    "Foreign",
    "History",
    "Leaf",
    "LeafRecipe",
    "Load",
    "Loop",
    "OddRow",
    "OddUpdate",
    "Prioritize",
    "PriorityHistory",
    "PriorityVectorHistory",
    "Probe",
    "Problem",
    "Read",
    "Reset",
    "Save",
    "Schema",
    "SequenceHistory",
    "SequenceVectorHistory",
    "Treadmill",
    "VectorHistory",
    "conversions",
    "histories",
    "leaves",
    "problems",
    "transitions",
]
