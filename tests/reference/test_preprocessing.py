"""A hook's change reaches every column, and a processed buffer belongs to what made it."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from rlspec import (
    Batch,
    OfflineAlgorithmFromOffPolicyAlgorithm,
    OffPolicyAlgorithm,
    VectorReplayBuffer,
    n_step_windows,
)
from tests.reference.rows import DATA, columns, filled, learner, row, steps, through_a_file


class Echo(OffPolicyAlgorithm):
    """An update returns the transitions that it was given."""

    def __init__(self, horizon=1, **settings):
        super().__init__(gamma=0.99, n_step_return_horizon=horizon, seed=0)
        self.network = nn.Linear(1, 1)
        vars(self).update(settings)

    def _update_with_batch(self, batch):
        return batch


class OfflineEcho(OfflineAlgorithmFromOffPolicyAlgorithm, Echo):
    pass


class Scales(OfflineEcho):
    scale = 2

    def _reward(self, rew):
        return self.scale * rew


class Centres(OfflineEcho):
    def _fit_statistics(self, buffer):
        self.mean = buffer[:].obs.mean(axis=0)

    def _observe(self, obs):
        return obs - self.mean


class Fits(OfflineEcho):
    def _fit_statistics(self, buffer):
        self.largest = buffer[:].rew.max()

    def _reward(self, rew):
        return rew / self.largest


class HalvesActions(OfflineEcho):
    def _preprocess_batch(self, batch, buffer, indices):
        return super()._preprocess_batch(Batch(batch, act=batch.act / 2), buffer, indices)


class FitsActions(OfflineEcho):
    def _fit_statistics(self, buffer):
        self.bound = torch.tensor(len(buffer))

    def _preprocess_batch(self, batch, buffer, indices):
        scaled = Batch(batch, act=batch.act / self.bound.item())
        return super()._preprocess_batch(scaled, buffer, indices)


def rewards(*values):
    return filled(len(values), *(row(step, rew=float(value)) for step, value in enumerate(values)))


def learn(algorithm, source, sample_size=0):
    is_offline = isinstance(algorithm, OfflineEcho)
    return algorithm.update(algorithm.process_buffer(source) if is_offline else source, sample_size)


@pytest.mark.parametrize(
    ("make", "use", "difference"),
    [
        (learner, OfflineEcho, "normalisation"),
        (OfflineEcho, learner, None),
        (Scales, OfflineEcho, "_reward"),
        (OfflineEcho, Scales, "_reward"),
        (lambda: Scales(scale=3), Scales, "_reward"),
        (Centres, OfflineEcho, "_observe"),
        (Centres, Centres, "_observe"),
        (FitsActions, FitsActions, "result of _fit_statistics"),
        (HalvesActions, OfflineEcho, "_preprocess_batch"),
        (OfflineEcho, HalvesActions, "_preprocess_batch"),
    ],
)
def test_a_buffer_that_was_processed_otherwise_is_refused(make, use, difference):
    data, algorithm = make().process_buffer(steps(6)), use()
    algorithm.process_buffer(steps(2))
    with pytest.raises(ValueError, match=f"processed with another {difference or ''}"):
        algorithm.update(data, 2)


@pytest.mark.parametrize("cls", [OfflineEcho, Scales, Centres, Fits, HalvesActions, FitsActions])
def test_algorithms_that_preprocess_alike_share_a_buffer(cls):
    source = filled(4, *(row(step, rew=step / 7, act=np.float32([1])) for step in range(6)))
    maker, user = cls(horizon=3), cls(horizon=3)
    data = maker.process_buffer(source)
    user.load_state_dict(through_a_file(maker.state_dict()))
    wanted = maker.update(data, 0)
    for algorithm in (user, copy.deepcopy(maker)):
        got = algorithm.update(pickle.loads(pickle.dumps(data)), 0)
        assert all(
            torch.equal(getattr(got, key), getattr(wanted, key))
            for key in ("obs", "act", "rew_sum", "obs_bootstrap")
        )


def test_a_shared_buffer_is_compared_once():
    calls = []
    counts = type(
        "Counts", (OfflineEcho,), {"_reward": lambda _, rew: calls.append(len(rew)) or rew}
    )()
    data = OfflineEcho().process_buffer(steps(20))
    for _ in range(3):
        counts.update(data, 2)
    assert calls.count(20) == 1


def test_a_buffer_is_refused_once_the_statistics_have_moved():
    algorithm = Centres()
    data = algorithm.process_buffer(steps())
    algorithm.update(data, 2)
    algorithm.mean += 0.5
    with pytest.raises(ValueError, match="another _observe"):
        algorithm.update(data, 2)


def test_a_buffer_is_refused_once_a_setting_of_a_hook_has_changed():
    class Clips(Scales):
        bound = 10

        def _observe(self, obs):
            return obs.clip(max=self.bound)

    for setting, hook in (("bound", "_observe"), ("scale", "_reward")):
        algorithm = Clips()
        data = algorithm.process_buffer(steps())
        algorithm.update(data, 0)
        setattr(algorithm, setting, 3)
        with pytest.raises(ValueError, match=f"another {hook}"):
            algorithm.update(data, 0)


def test_statistics_that_a_reward_hook_keeps_are_those_of_the_data():
    class Keeps(OfflineEcho):
        def _reward(self, rew):
            self.count = len(rew)
            return rew

    algorithm = Keeps()
    learn(algorithm, steps(20))
    assert algorithm.count == 20


def test_a_setting_may_be_an_array():
    class Names(OfflineEcho):
        def _preprocessing(self):
            return {**super()._preprocessing(), "scale": self.scale}

    algorithm = Names(scale=np.ones(2))
    data = algorithm.process_buffer(steps())
    data.load_state_dict(through_a_file(data.state_dict()))
    algorithm.update(data, 2)
    algorithm.scale[1] = 2
    with pytest.raises(ValueError, match="another scale"):
        algorithm.update(data, 2)


def test_an_off_policy_class_fits_at_its_first_update_and_its_offline_form_in_processing():
    class Online(Echo):
        _fit_statistics, _observe = Centres._fit_statistics, Centres._observe

    class Offline(OfflineAlgorithmFromOffPolicyAlgorithm, Online):
        pass

    online, offline = Online(), Offline()
    assert [learn(online, source).obs.tolist() for source in (filled(2, 0, 4), filled(1, 6))] == [
        [[-2], [2]],
        [[4]],
    ]
    assert offline.process_buffer(filled(2, 0, 4))[:].prepared.obs.tolist() == [[-2], [2]]


def test_a_hook_may_not_drop_a_column_that_targets_read():
    class Drops(Echo):
        def _preprocess_batch(self, batch, buffer, indices):
            rows = super()._preprocess_batch(batch, buffer, indices)
            return Batch({key: entry for key, entry in rows.items() if key != "obs_next"})

    with pytest.raises(ValueError, match=r"must keep the columns .*'obs_next'"):
        learn(Drops(), steps())


def test_a_hook_may_not_drop_rows():
    class Filters(Echo):
        def _preprocess_batch(self, batch, buffer, indices):
            return super()._preprocess_batch(batch, buffer, indices)[1:]

    with pytest.raises(ValueError, match="must keep every row"):
        learn(Filters(), steps())


def test_a_buffer_is_refused_once_a_state_has_brought_other_statistics():
    algorithm, other = Fits(), Fits()
    data = algorithm.process_buffer(rewards(1, 2))
    other.process_buffer(rewards(1, 4))
    algorithm.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="another _reward"):
        algorithm.update(data, 2)


def test_a_buffer_is_refused_once_it_has_loaded_other_rows():
    algorithm = Scales()
    data = algorithm.process_buffer(steps())
    data.load_state_dict(OfflineEcho().process_buffer(steps()).state_dict())
    with pytest.raises(ValueError, match="another _reward"):
        algorithm.update(data, 2)


@pytest.mark.skipif(np.__version__ < "2", reason="it was pickled by numpy 2")
def test_a_stored_buffer_is_judged_by_its_rows():
    data = pickle.loads((DATA / "pickled-buffer-processed-own.pkl").read_bytes())
    assert Scales(horizon=2).update(data, 0).rew_sum.tolist() == pytest.approx([5.96, 4])
    with pytest.raises(ValueError, match="another _reward"):
        OfflineEcho(horizon=2).update(data, 0)


def test_statistics_are_fitted_once_and_not_by_data_that_is_refused():
    algorithm, resumed = Centres(), Centres()
    with pytest.raises(ValueError, match="'rew' holds NaN"):
        algorithm.process_buffer(filled(1, row(50, rew=np.nan)))
    assert not hasattr(algorithm, "mean")
    algorithm.process_buffer(filled(2, 0, 4))
    resumed.load_state_dict(through_a_file(algorithm.state_dict()))
    for each in (algorithm, resumed):
        batch = learn(each, filled(1, 6))
        assert (batch.obs.item(), batch.obs_bootstrap.item()) == (4, 5)


@pytest.mark.parametrize("cls", [Echo, OfflineEcho])
@pytest.mark.parametrize("when", ["before", "in place", "after"])
@pytest.mark.parametrize(
    ("key", "remedy"),
    [
        ("obs", "override _observe"),
        ("obs_next", "override _observe"),
        ("rew", "override _reward"),
        ("terminated", "change it in the buffer"),
        ("truncated", "change it in the buffer"),
    ],
)
def test_a_change_that_would_not_reach_the_targets_is_refused(cls, when, key, remedy):
    class Shifts(cls):
        def _preprocess_batch(self, batch, buffer, indices):
            shifted = {key: batch[key] + 1}
            if when == "in place":
                batch[key][:] = shifted[key]
            if when == "before":
                batch = Batch(batch, **shifted)
            rows = super()._preprocess_batch(batch, buffer, indices)
            return Batch(rows, **shifted) if when == "after" else rows

    with pytest.raises(ValueError, match=f"changed '{key}'.*{remedy}"):
        learn(Shifts(), steps())


def test_rewards_are_unchanged_by_default():
    doubles = type("Doubles", (Echo,), {"_reward": lambda self, rew: 2 * Echo._reward(self, rew)})
    assert learn(doubles(), rewards(1, 2)).rew_sum.tolist() == [2, 4]


def test_a_hook_that_is_set_on_the_instance_counts_too():
    algorithm = Echo()
    algorithm._reward = lambda rew: -rew
    assert learn(algorithm, rewards(1, 2)).rew_sum.tolist() == [-1, -2]


@pytest.mark.parametrize("cls", [Echo, OfflineEcho])
def test_rewards_are_standardised_over_the_whole_buffer(cls):
    def standardised(rew):
        return (rew - rew.mean()) / rew.std()

    algorithm = type("Own", (cls,), {"_reward": staticmethod(standardised)})(horizon=3)
    values = np.array([0, 1, 4, 9, 16.0])
    padded = np.append(standardised(values), [0, 0])
    wanted = padded[:5] + 0.99 * padded[1:6] + 0.99**2 * padded[2:]
    batch = learn(algorithm, rewards(*values), sample_size=3)
    np.testing.assert_allclose(batch.rew_sum, wanted[batch.obs[:, 0].int()], rtol=1e-6)


def test_the_reward_function_gets_the_live_rewards_once_and_oldest_first():
    buffer, calls = VectorReplayBuffer(6, 2), []
    for reward in (1.0, 2.0, 3.0, 4.0):
        buffer.add(columns(row(0, rew=reward)), [0])
    buffer.add(columns(row(0, rew=50.0)), [1])

    def running_total(rew):
        calls.append(rew.tolist())
        return rew.cumsum()

    windows = n_step_windows(buffer, [1, 3], gamma=1, horizon=2, reward=running_total)
    assert (calls, windows.rew_sum.tolist()) == ([[2, 3, 4, 50]], [2 + 5, 59])
    with pytest.raises(ValueError, match=r"expected 4 changed rewards, got shape \(\)"):
        n_step_windows(buffer, [1], gamma=1, horizon=1, reward=np.mean)


def centres_each_call(self, obs):
    return (obs - obs.mean(axis=0)) / obs.std(axis=0)


def keeps_counting(self, obs):
    self.count = getattr(self, "count", 0) + len(obs)
    return obs / self.count + 1 / self.count


def works_in_place(self, obs):
    obs -= 1
    return obs


@pytest.mark.parametrize("cls", [Echo, OfflineEcho])
@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (centres_each_call, "alone than in a batch"),
        (keeps_counting, "alone than in a batch"),
        (works_in_place, "changed its argument"),
    ],
)
def test_observations_must_be_seen_alike_wherever_they_are_used(cls, hook, message):
    with pytest.raises(ValueError, match=message):
        learn(type("Own", (cls,), {"_observe": hook})(), steps())


def test_rounding_that_depends_on_the_size_of_the_batch_is_allowed():
    whitening = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    obs = np.random.default_rng(1).standard_normal((300, 64), np.float32)
    source = filled(300, *(row(0, obs=each, obs_next=each) for each in obs))
    algorithm = type("Own", (Echo,), {"_observe": lambda self, obs: obs @ whitening})()
    assert all(learn(algorithm, source, 256).obs.shape == (256, 64) for _ in range(20))


def test_running_statistics_are_updated_before_the_rows_are_prepared():
    class Running(Echo):
        def _preprocess_batch(self, batch, buffer, indices):
            self.mean = 0.5 * self.mean + 0.5 * batch.obs.mean()
            return super()._preprocess_batch(batch, buffer, indices)

        def _observe(self, obs):
            return obs - self.mean

    algorithm = Running(mean=0.0)
    batches = [learn(algorithm, filled(1, 8)) for _ in range(2)]
    assert [(each.obs.item(), each.obs_bootstrap.item()) for each in batches] == [(4, 5), (2, 3)]
