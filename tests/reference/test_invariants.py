"""The three invariants at the heart of rlspec, as plain Hypothesis tests."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from rlspec import Batch, ReplayBuffer
from rlspec_properties.strategies import conversions, histories, operations

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def branches(batch):
    """The batch, and every batch that is nested in it."""
    nested = [entry for _, entry in batch.items() if isinstance(entry, Batch)]
    return [batch, *(branch for child in nested for branch in branches(child))]


def values(batch):
    """A copy of every leaf as an array, by its path."""
    return {
        path: np.array(leaf.cpu().numpy() if torch.is_tensor(leaf) else leaf)
        for path, leaf in batch.leaves()
    }


@seeded
@given(tree=conversions())
def test_in_place_conversion_keeps_identity(device, tree):
    batch = Batch(tree.build(device))
    branches_before, values_before = branches(batch), values(batch)

    assert batch.to_torch_(device=device) is None
    assert all(leaf.device.type == device and torch.is_tensor(leaf) for _, leaf in batch.leaves())
    assert batch.to_numpy_() is None
    assert all(isinstance(leaf, np.ndarray) for _, leaf in batch.leaves())

    assert all(now is then for now, then in zip(branches(batch), branches_before, strict=True))
    np.testing.assert_equal(values(batch), values_before)


@seeded
@given(tree=conversions())
def test_copying_conversion_isolates(device, tree):
    batch = Batch(tree.build(device))
    leaves_before, values_before = dict(batch.leaves()), values(batch)

    for copy in (batch.to_torch(device=device), batch.to_numpy()):
        np.testing.assert_equal(values(copy), values_before)
        for _, leaf in copy.leaves():
            leaf[...] = leaf == 0  # changes every element

    assert all(leaf is leaves_before[path] for path, leaf in batch.leaves())
    np.testing.assert_equal(values(batch), values_before)


@seeded
@given(history=histories(large=False))
def test_sample_0_is_ordered(device, history):
    buffer, added = ReplayBuffer(history.capacity), []

    for operation, row in operations(history):
        if operation == "add":
            buffer.add(Batch(row).to_torch(device=device))
            added.append(values(Batch(row)))
        elif operation == "reset":
            buffer.reset()
            added.clear()
        rows, _ = buffer.sample(0)
        np.testing.assert_equal([values(each) for each in rows], added[-history.capacity :])
