import pickle

import numpy as np
import pytest
import torch

from rlspec import Batch, ReplayBuffer, n_step_windows
from tests.reference.rows import columns, filled, numbers, row


def test_a_shuffled_pass_has_every_row():
    drawn = numbers(filled(1000, *range(1000)).sample(None)[0])
    assert sorted(drawn) == list(range(1000)) != drawn


@pytest.mark.parametrize("first", [1, True])
def test_an_integer_reward_may_be_followed_by_a_fraction(first):
    assert filled(2, row(0, rew=first), row(1, rew=1.9))[:].rew.tolist() == [1, 1.9]


def test_rewards_widen_when_their_dtypes_mix():
    buffer = filled(3, row(0, rew=np.float32(0.5)), row(1, rew=np.float32(2)))
    assert buffer[:].rew.dtype == np.float32
    buffer.add(row(2, rew=0.1))
    assert buffer[:].rew.tolist() == [0.5, 2, 0.1]


def test_gymnasium_output_just_works():
    first = row(0, obs={"x": np.ones(2), "n": 3}, act=1, terminated=0, truncated=1, info={})
    batch, _ = filled(2, first, {**first, "act": torch.tensor(2), "terminated": 1.0}).sample(0)
    assert (batch.terminated.tolist(), batch.truncated.dtype) == ([False, True], bool)
    assert (batch.obs.n.tolist(), batch.act.tolist()) == ([3, 3], [1, 2])


BAD_ROWS = [
    (row(9, obs=np.ones(3, np.float32)), r"key 'obs': expected shape \(1,\), got \(3,\)"),
    (row(9, act=np.float32(0)), "key 'act': expected shape"),
    (row(9, obs=[0.1]), "key 'obs'.*would store 0.1 as"),
    (row(9, obs=[1e300]), "key 'obs'.*as inf"),
    (row(9, obs=[1j]), "key 'obs'.*cannot hold complex"),
    (row(9, obs=np.array(["1"])), "key 'obs'.*cannot hold"),
    (row(9, obs={"a": 1}), "key 'obs'.*object"),
    (row(9, terminated=2), "key 'terminated'.*would store 2 as True"),
    (row(9, rew=2**53 + 1), "key 'rew'.*would store"),
    (row(9, rew=None), "key 'rew'"),
    (row(9, more=1), "key 'more' has no column"),
    ({key: value for key, value in row(9).items() if key != "rew"}, "key 'rew' is missing"),
]


@pytest.mark.parametrize(("bad", "message"), BAD_ROWS)
def test_a_bad_row_is_explained_and_changes_nothing(bad, message):
    buffer = filled(2, *(row(number, rew=np.float32(1)) for number in range(3)))
    with pytest.raises((TypeError, ValueError), match=message):
        buffer.add(bad)
    assert (numbers(buffer), buffer[:].rew.dtype) == ([1, 2], np.float32)
    assert buffer.add(row(3)).tolist() == [1]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (1, 1.9, "would store 1.9 as 1"),
        (np.uint8(1), np.int8(-1), "would store -1 as 255"),
        (np.int8(1), np.uint8(255), "would store 255 as -1"),
        (1.0, 2**53 + 3, "would store 9007199254740995 as 9007199254740996"),
        ([1, 1, 1], [2, 0.5, 1.5], "would store 0.5 as 0;"),
        (1, np.nan, "would store nan as"),
        (True, 1 + 0j, "bool cannot hold complex"),
        ({"rew": np.float32(1)}, {"rew": 0.1}, "key 'obs.rew'.*would store 0.1"),
        ({"a": 1}, 1, "key 'obs': expected a mapping"),
        ({"a": 1}, {"b": 1}, "key 'obs.a' is missing"),
    ],
)
def test_the_first_row_fixes_the_columns(first, second, message):
    with pytest.raises((TypeError, ValueError), match=message):
        filled(2, row(0, obs=first), row(1, obs=second))


@pytest.mark.filterwarnings("error")
def test_values_that_fit_are_cast():
    values = [np.complex64(1), 2, np.nan, 3j, True]
    buffer = filled(5, *(row(0, obs=value) for value in values))
    np.testing.assert_array_equal(buffer[:].obs, np.complex64(values))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: ReplayBuffer(0), "capacity.*at least 1"),
        (lambda: ReplayBuffer(2.0), "must be an integer"),
        (lambda: ReplayBuffer(True), "must be an integer"),
        (lambda: ReplayBuffer(1, seed=-1), "seed must be at least 0"),
        (lambda: ReplayBuffer(1).add({"obs": 1}), "key 'act' is missing"),
        (lambda: ReplayBuffer(1).add(row(0, rew=[1.0])), "key 'rew': expected one scalar"),
        (lambda: ReplayBuffer(1).add(row(0, info=None)), "key 'info'.*None"),
        (lambda: ReplayBuffer(1).sample(1), "empty"),
        (lambda: filled(1, 0).sample(-1), "batch_size must be at least 0"),
        (lambda: filled(4, 0)[[0, 1, 2]], "index 1 is not live"),
        (lambda: filled(4, 0)[-1], "index -1 is not live"),
        (lambda: filled(4, 0, 1)[1, 0], "not a tuple"),
        (lambda: filled(4, 0)[[True]], "must be an integer"),
        (lambda: filled(4, 0).set_batch(columns(1, 2)), "buffer's 1 rows, got 2"),
        (lambda: filled(4, 0).extend(Batch(columns(1, 2), rew=[1])), "differ in length.*'rew': 1"),
        (lambda: ReplayBuffer.from_data(**columns(1)[:0]), "at least one row"),
        (lambda: ReplayBuffer.from_data(*[[0]] * 6), "positional"),
        (lambda: n_step_windows(filled(1, 0), [0], 1.1, 1), "gamma must be.*0 and 1,"),
        (lambda: n_step_windows(filled(1, 0), [0], 1, 0), "horizon must be at least 1"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        misuse()


@pytest.mark.parametrize(("given", "seed"), [({}, 0), ({"seed": 1}, 1)])
def test_draws_follow_the_seed_which_is_0_by_default(given, seed):
    rows, made = columns(*range(4)), ReplayBuffer(4, **given)
    made.extend(rows)
    for buffer in (made, ReplayBuffer.from_data(**rows, **given)):
        assert (buffer.sample_indices(9) == np.random.default_rng(seed).integers(4, size=9)).all()


def test_one_row_is_enough_data():
    assert numbers(ReplayBuffer.from_data(**columns(7))) == [7]


def test_float32_stays_float32():
    assert filled(1, 0)[0].obs.dtype == np.float32


def test_reading_leaves_the_index():
    index = np.array([1, 0])
    assert numbers(filled(2, 0, 1)[index]) == index.tolist() == [1, 0]


def test_a_truncated_step_keeps_its_flags_and_next_observation():
    first = filled(2, row(0, truncated=True), 100)[0]
    assert (first.obs_next.item(), first.terminated, first.truncated) == (1, False, True)


def test_extending_past_capacity_keeps_the_last_rows():
    buffer = ReplayBuffer(2)
    assert buffer.extend(columns(0)[:0]).tolist() == []
    assert buffer.extend(columns(*range(5))).tolist() == [0, 1, 0, 1, 0]
    assert numbers(buffer) == [3, 4]


def test_every_row_is_drawn():
    assert set(numbers(filled(4, *range(6)).sample(200)[0])) == {2, 3, 4, 5}


def test_one_step_episodes_stay_apart():
    buffer = filled(4, row(0, terminated=True), 1, 2)
    assert buffer.next([0, 1, 2]).tolist() == [0, 2, 2]


def test_set_batch_takes_rows_oldest_first_and_copies_them():
    buffer, extra = filled(3, *range(5)), np.arange(3)
    buffer.set_batch(Batch(buffer.sample(0)[0], extra=extra))
    extra[:] = 9
    with pytest.raises(ValueError, match="key 'extra' is missing"):
        buffer.add(row(5))
    buffer.add(row(5, extra=3))
    assert (numbers(buffer), buffer[:].extra.tolist()) == ([3, 4, 5], [1, 2, 3])


def test_a_pickled_buffer_goes_on():
    buffer = pickle.loads(pickle.dumps(filled(2, 0, 1)))
    buffer.add(row(2))
    assert numbers(buffer) == [1, 2]


def test_a_reset_buffer_is_as_new():
    buffer = filled(2, 0)
    buffer.reset()
    buffer.set_batch(buffer.sample(0)[0])
    assert (len(buffer), len(buffer.sample(None)[0])) == (0, 0)
    assert buffer.add(row(0, obs=[1, 2])).tolist() == [0]


def targets(buffer, horizon):
    windows = n_step_windows(buffer, buffer.sample_indices(0), 0.5, horizon)
    return (windows.rew_sum + windows.discount * 10).tolist()


def test_a_truncated_step_bootstraps_and_stops():
    buffer = filled(2, row(0, truncated=True), row(1, rew=100))
    assert targets(buffer, 1)[0] == targets(buffer, 2)[0] == 6


def test_a_window_stops_at_the_newest_row():
    assert targets(filled(3, 0, row(1, rew=100), 2, 3), 2)[-1] == 6


def test_no_window_bootstraps_past_a_termination():
    assert targets(filled(4, 0, 1, 2, row(3, terminated=True)), 3) == [3, 1.75, 1.5, 1]


def test_the_last_windows_share_the_last_observation():
    buffer = filled(4, 9, 10, 11, row(12, truncated=True))
    last = n_step_windows(buffer, np.arange(4), 0.5, 3).last
    assert buffer[last].obs_next[:, 0].tolist() == [12, 13, 13, 13]


def test_a_long_horizon_stops_when_every_window_has_ended(monkeypatch):
    buffer, calls = filled(40, *(row(t, truncated=t % 4 == 3) for t in range(40))), []
    monkeypatch.setattr(buffer, "next", lambda i: calls.append(i) or ReplayBuffer.next(buffer, i))
    assert n_step_windows(buffer, np.arange(4), 1, 100_000).rew_sum.tolist() == [4, 3, 2, 1]
    assert len(calls) == 4


@pytest.mark.parametrize("narrow", [np.float16, np.float32])
def test_actions_widen_when_they_must_and_no_other_column_does(narrow):
    def step(value):
        return row(0, act={"arm": value, "grip": narrow(1)}, rew=narrow(1))

    buffer = filled(4, step(narrow(0.5)), step(0.25))
    assert buffer[:].act.arm.dtype == narrow
    with pytest.raises(ValueError, match="key 'obs'"):
        buffer.add({**step(0.1), "obs": [0.1]})
    assert buffer[:].act.arm.dtype == narrow
    buffer.extend(columns(step(0.1)))
    rows = buffer[:]
    assert rows.act.arm.tolist() == [0.5, 0.25, 0.1]
    assert (rows.act.grip.dtype, rows.rew.dtype, rows.obs.dtype) == (narrow, narrow, np.float32)


def test_integer_actions_do_not_widen():
    with pytest.raises(ValueError, match=r"key 'act'.*would store 0\.5 as 0"):
        filled(2, row(0, act=1), row(1, act=0.5))


def test_ending_episodes_truncates_an_open_one_alone():
    buffer = filled(3, 0, 1, row(2, terminated=True))
    buffer.end_episodes()
    buffer.add(row(3))
    buffer.end_episodes()
    assert buffer[:].truncated.tolist() == [False, False, True]
    assert buffer[:].terminated.tolist() == [False, True, False]


def test_iterating_gives_every_row_oldest_first():
    buffer = filled(4, *range(6))
    assert [each.obs.item() for each in buffer] == [2, 3, 4, 5]
    assert [each.obs.item() for each in reversed(buffer)] == [5, 4, 3, 2]
    assert list(ReplayBuffer(1)) == []


@pytest.mark.parametrize("index", [1, np.int32(1), [[1]], slice(1, 2)])
def test_a_window_takes_any_index_and_has_its_shape(index):
    buffer = filled(4, 0, 1, 2)
    windows = n_step_windows(buffer, index, 0.5, 5)
    assert [each.item() for each in windows] == [1.5, 0.25, 2]
    assert {each.shape for each in windows} == {buffer.get(index, "rew").shape}


@pytest.mark.parametrize("index", [0, [], slice(None)])
@pytest.mark.parametrize(
    "read",
    [
        lambda buffer, index: buffer.get(index, "obs"),
        lambda buffer, index: n_step_windows(buffer, index, 0.5, 2),
        ReplayBuffer.next,
        ReplayBuffer.prev,
    ],
)
def test_reading_an_empty_buffer_is_explained(read, index):
    with pytest.raises(IndexError, match=r"buffer (is empty|holds 0 rows)"):
        read(ReplayBuffer(2), index)


def test_a_buffer_shows_its_size_and_columns():
    assert repr(ReplayBuffer(4)) == "<ReplayBuffer: 0 of 4 rows>"
    assert repr(filled(4, row(0, info={"frame": np.zeros((2, 3), np.uint8)}))) == (
        "<ReplayBuffer: 1 of 4 rows, obs float32[1], act float32[1], rew float64, terminated bool, "
        "truncated bool, obs_next float32[1], info.frame uint8[2, 3]>"
    )
