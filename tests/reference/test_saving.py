import numpy as np
import pytest
import torch

from rlspec import Batch, PrioritizedReplayBuffer, ReplayBuffer, VectorReplayBuffer
from tests.reference.rows import DATA, columns, contents, learner, numbers, row, through_a_file


def steps(*numbers):
    return Batch(columns(*map(row, numbers)), info={"id": np.uint16(numbers), "empty": {}})


def plain(first=0):
    buffer = ReplayBuffer(3, seed=first)
    buffer.extend(steps(*range(first, 4)))
    return buffer


def vector(first=0):
    buffer = VectorReplayBuffer(6, 3, seed=first)
    buffer.add(steps(20), [2])
    for number in range(first, 3):
        buffer.add(steps(number), [0])
    return buffer


def prioritized(first=0):
    buffer = PrioritizedReplayBuffer(3, 0.5, 1 / (1 + first), seed=first)
    buffer.extend(steps(*range(first, 4)))
    buffer.update_weight([0], [64 - first])
    buffer.update_weight([0], [4])
    return buffer


def processed(first=0):
    algorithm = learner()
    algorithm.process_buffer(plain())
    source = vector()
    source.set_batch(Batch(source[:], obs=source[:].obs + first))
    return algorithm.process_buffer(source)


def go_on(buffer):
    if isinstance(buffer, VectorReplayBuffer):
        buffer.add(steps(7, 8, 9))
    elif not hasattr(buffer, "preprocessing"):
        buffer.extend(steps(7))
    return contents(buffer), buffer.sample_indices(12).tolist()


KINDS = [plain, vector, prioritized, processed]


@pytest.mark.parametrize("make", KINDS)
def test_a_loaded_twin_goes_on_as_the_original_does(make):
    original, twin = make(), make(2)
    original.sample(5)
    state = through_a_file(original.state_dict())
    expected = go_on(original)
    for _ in range(2):
        twin.load_state_dict(state)
        assert go_on(twin) == expected


@pytest.mark.parametrize("make", KINDS)
def test_a_state_shares_no_memory_with_either_buffer(make):
    original, twin, expected = make(), make(2), contents(make())
    state = original.state_dict()
    twin.load_state_dict(state)
    for _, leaf in Batch(state["rows"], masses=state.get("masses")).leaves():
        leaf.numpy()[...] = 1
    assert contents(original) == contents(twin) == expected


@pytest.mark.parametrize("make", KINDS[:3])
def test_an_empty_state_leaves_nothing_of_its_target(make):
    empty, target = make(), make(2)
    empty.reset()
    target.load_state_dict(empty.state_dict())
    assert (len(target), contents(target)) == (0, contents(empty))


@pytest.mark.parametrize(
    ("make", "rows", "draws"),
    [
        (plain, [2, 3, 7], [0, 0, 0, 0, 2, 1, 2, 1, 1, 2, 2, 1]),
        (vector, [2, 7, 8, 20, 9], [0, 0, 0, 0, 5, 4, 5, 2, 4, 5, 4, 4]),
        (prioritized, [2, 3, 7], [2, 1, 1, 1, 2, 1, 0, 1, 0, 1, 0, 1]),
        (processed, [1, 2, 20], [0, 0, 0, 0, 2, 1, 2, 1, 1, 2, 2, 1]),
    ],
)
def test_a_stored_state_of_format_1_opens_whole(make, rows, draws):
    buffer = make(2)
    file = DATA / f"buffer-{make.__name__}-format-1.pt"
    buffer.load_state_dict(torch.load(file, weights_only=True))
    assert go_on(buffer) == (go_on(make())[0], draws)
    assert numbers(buffer) == rows


def assert_refused(make, state, message):
    buffer = make(2)
    with pytest.raises((TypeError, ValueError), match=message):
        buffer.load_state_dict(state)
    assert go_on(buffer) == go_on(make(2))


@pytest.mark.parametrize("make", KINDS)
def test_a_state_that_is_cut_short_or_foreign_changes_nothing(make):
    state = make().state_dict()
    for key in state:
        assert_refused(make, {k: v for k, v in state.items() if k != key}, key)
    assert_refused(make, state | {"rows": Batch(state["rows"])[:2]}, "3 rows, got 2")
    assert_refused(make, state | {"rows": {"obs": torch.ones(3)}}, "'act' is missing")
    assert_refused(make, state | {"format": 2}, "format 2, but here it is 1")
    assert_refused(make, state | {"capacity": 4}, "capacity 4, but here it is [36]")
    assert_refused(make, state | {"generator": {"bit_generator": "MT19937"}}, "PCG64")
    assert_refused(make, learner().state_dict(), "format None")
    assert_refused(make, make(), "expected what state_dict")
    for other in KINDS:
        if other is not make:
            assert_refused(make, other().state_dict(), "saved with kind")


@pytest.mark.parametrize(
    ("make", "change", "message"),
    [
        (plain, {"written": -1}, "written must be at least 0"),
        (vector, {"buffer_num": 2}, "buffer_num 2"),
        (vector, {"written": [3]}, "must list 3 counts"),
        (vector, {"written": [3, 0, 1, 0]}, "must list 3 counts"),
        (vector, {"written": [3, -1, 2]}, "written must be at least 0"),
        (prioritized, {"alpha": 0.6}, "alpha 0.6"),
        (prioritized, {"beta": 1.5}, "beta must be"),
        (prioritized, {"masses": torch.ones(1)}, "expected 3 masses"),
        (prioritized, {"masses": torch.ones(4)}, "expected 3 masses"),
        (prioritized, {"masses": torch.tensor([1, 0, 1])}, "above 0"),
        (prioritized, {"top_mass": np.nan}, "above 0"),
        (processed, {"gamma": 0.5}, "gamma 0.5"),
        (processed, {"seams": []}, r"seams \[\], but here it is \[1\]"),
    ],
)
def test_a_state_of_other_settings_or_bad_values_changes_nothing(make, change, message):
    assert_refused(make, make().state_dict() | change, message)
