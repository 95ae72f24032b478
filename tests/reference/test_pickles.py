"""Pickles that earlier releases made open whole and go on."""

import pickle

import numpy as np
import pytest
import torch

from rlspec import frame_stacks
from tests.reference.rows import DATA, columns, filled, learner, numbers, row

pytestmark = pytest.mark.skipif(np.__version__ < "2", reason="they were pickled by numpy 2")


def stored(name):
    return pickle.loads((DATA / f"pickled-{name}.pkl").read_bytes())


def test_a_batch_keeps_its_keys_kinds_and_dtypes():
    batch = stored("batch")
    assert (list(batch.keys()), batch["keys"]) == (["a", "keys", "c"], None)
    assert [(path, leaf.dtype, leaf.tolist()) for path, leaf in batch[1:].leaves()] == [
        ("a", np.uint8, [1, 2]),
        ("c.t", torch.float32, [1.5, 2.5]),
        ("c.d.flag", bool, [False, True]),
    ]


def test_a_wrapped_buffer_keeps_its_rows_head_and_draws():
    buffer = stored("buffer-wrapped")
    assert {path: leaf.tolist() for path, leaf in buffer[:].leaves()} == {
        "obs.x": [[2], [3], [4], [5]],
        "obs.n.id": [2, 3, 4, 5],
        "act": [[0.25], [0.375], [0.5], [0.625]],
        "rew": [2, 3, 4, 5],
        "terminated": [False, True, False, False],
        "truncated": [False] * 4,
        "obs_next.x": [[3], [4], [5], [6]],
        "obs_next.n.id": [3, 4, 5, 6],
    }
    buffer.load_state_dict(buffer.state_dict())
    assert buffer.sample(8)[1].tolist() == [3, 2, 3, 3, 0, 0, 1, 1]
    assert buffer.next([0, 1, 2, 3]).tolist() == [1, 1, 3, 3]
    assert buffer.add(buffer[0]).tolist() == [2]
    assert buffer[:].rew.tolist() == [3, 4, 5, 4]


def test_an_empty_buffer_keeps_its_capacity_and_seed():
    buffer = stored("buffer-empty")
    assert [buffer.add(row(number)).item() for number in range(4)] == [0, 1, 2, 0]
    assert buffer.sample(8)[1].tolist() == [1, 1, 2, 2, 0, 0, 2, 2]


def test_a_processed_buffer_stays_read_only_and_trains():
    data = stored("buffer-processed")
    assert (numbers(data), data[:].prepared.rew_sum.tolist()) == ([2, 3, 4, 5], [3.5, 3, 6.5, 5])
    assert data.sample(8)[1].tolist() == [3, 2, 2, 1, 1, 0, 0, 0]
    assert frame_stacks(data, [1, 2], 2).obs[..., 0].tolist() == [[2, 3], [4, 4]]
    with pytest.raises(TypeError, match="read-only"):
        data.add(row(6))
    algorithm = learner(gamma=0.5, n_step_return_horizon=2)
    algorithm.process_buffer(filled(4, 2, 3, 4, 5))
    assert algorithm.update(data, 4).critic1_loss > 0


@pytest.mark.parametrize(
    ("name", "draws", "following"),
    [
        ("vector", [4, 0, 1, 1, 1, 4, 5, 3], [2, 0, 0, 3, 4, 4]),
        ("processed-vector", [5, 3, 3, 1, 1, 0, 0, 0], [1, 2, 2, 4, 5, 5]),
    ],
)
def test_environments_stay_apart(name, draws, following):
    buffer = stored(f"buffer-{name}")
    assert (numbers(buffer), buffer.sample(8)[1].tolist()) == ([1, 2, 3, 12, 13, 14], draws)
    assert buffer.next(slice(None)).tolist() == following


def test_a_vector_buffer_keeps_its_heads():
    assert stored("buffer-vector").add(columns(4, 15)).tolist() == [1, 5]


def test_a_prioritised_buffer_keeps_its_priorities_and_their_maximum():
    buffer = stored("buffer-prioritized")
    assert buffer.sample(8)[1].tolist() == [0, 1, 3, 2, 0, 2, 2, 1]
    buffer.add(row(5))
    assert buffer.sample(0)[0].weight.tolist() == pytest.approx([1 / 3, 1 / 2, 1, 1 / 4])


def test_a_prioritised_buffer_opens_under_the_later_name_of_its_tree():
    buffer = stored("buffer-prioritized-sum-tree")
    assert numbers(buffer) == [1, 2, 3]
    assert buffer.sample(0)[0].weight.tolist() == pytest.approx([1, 1 / 2, 1 / 4])
