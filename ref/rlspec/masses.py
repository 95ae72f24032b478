"""Prioritised buffers that were pickled by an earlier release look for their sum tree here."""

from rlspec.sum_tree import SumTree as MassTree  # noqa: F401
