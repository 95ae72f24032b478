import numpy as np
import pytest

from rlspec import ReplayBuffer, frame_stacks, sample_slices
from tests.reference.rows import filled, row


def test_a_stack_is_padded_with_its_first_frame_and_the_next_is_shifted():
    stacks = frame_stacks(filled(5, 0, 1, row(2, truncated=True), 7), [0, 2, 3], 3)
    assert stacks.obs[..., 0].tolist() == [[0, 0, 0], [0, 1, 2], [7, 7, 7]]
    assert stacks.obs_next[..., 0].tolist() == [[0, 0, 1], [1, 2, 3], [7, 7, 8]]


def test_nested_frames_keep_their_dtypes_and_any_shape_of_index_will_do():
    def step(t):
        image = np.full((2, 2), t, np.uint8)
        return row(t, obs={"a": image, "b": {"c": t}}, obs_next={"b": {"c": t + 0.5}, "a": image})

    buffer = filled(3, step(0), step(1), step(2))
    one, grid = frame_stacks(buffer, 2, 2), frame_stacks(buffer, [[0], [2]], 2)
    assert (one.obs.a.shape, one.obs_next.a.dtype) == ((2, 2, 2), np.uint8)
    assert (one.obs.b.c.tolist(), one.obs_next.b.c.tolist()) == ([1, 2], [2, 2.5])
    assert grid.obs_next.b.c.tolist() == [[[0, 0.5]], [[2, 2.5]]]


def test_every_step_ends_a_slice_equally_often():
    slices = sample_slices(filled(4, row(0, terminated=True), 1, 2, 3), 8000, 2)
    found, counts = np.unique(np.c_[slices.indices, slices.mask], axis=0, return_counts=True)
    assert found.tolist() == [[0, 0, 0, 1], [1, 1, 0, 1], [1, 2, 1, 1], [2, 3, 1, 1]]
    assert counts / 8000 == pytest.approx([0.25] * 4, abs=0.02)
    assert slices.weight.tolist() == [1] * 8000
    assert sample_slices(filled(1, 5), 1, 1).rows.obs.tolist() == [[[5]]]


@pytest.mark.parametrize(
    ("obs", "obs_next"),
    [
        ([1], [1, 2]),
        ([1, 2], [1]),
        ({"a": 1}, 1),
        (1, {"a": 1}),
        ({"a": 1}, {"a": 1, "b": 1}),
        ({"a": 1, "b": 1}, {"a": 1}),
    ],
)
def test_frames_that_differ_in_form_are_not_stacked(obs, obs_next):
    with pytest.raises(ValueError, match="same keys and shapes"):
        frame_stacks(filled(1, row(0, obs=obs, obs_next=obs_next)), [0], 2)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: frame_stacks(filled(2, 0), [0], 0), "k must be at least 1"),
        (lambda: frame_stacks(filled(2, 0), [1], 1), "index 1 is not live"),
        (lambda: frame_stacks(ReplayBuffer(1), [], 1), "empty"),
        (lambda: sample_slices(filled(2, 0), 0, 1), "count must be at least 1"),
        (lambda: sample_slices(filled(2, 0), 1, 0), "length must be at least 1"),
        (lambda: sample_slices(ReplayBuffer(1), 1, 1), "empty"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises((ValueError, IndexError), match=message):
        misuse()
