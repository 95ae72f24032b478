"""What the base classes promise an algorithm that is not TD3."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch

from rlspec import (
    Batch,
    Critic,
    OfflineAlgorithmFromOffPolicyAlgorithm,
    OffPolicyAlgorithm,
    Transitions,
)
from tests.reference.rows import DATA, filled, learner, row, steps, through_a_file, weights


class Regression(OffPolicyAlgorithm):
    """Holds each sort of thing that training changes, in each place where people keep it."""

    not_saved = ("seen",)

    def __init__(self, seed=0, horizon=1):
        super().__init__(gamma=0.5, n_step_return_horizon=horizon, seed=seed)
        torch.manual_seed(seed)
        self.critic, self.second = Critic(1, 1, 4), Critic(1, 1, 4)
        self.log_scale = torch.zeros((), requires_grad=True)
        self.optim = torch.optim.Adam(self.critic.parameters(), 0.1)
        self.second.optim = torch.optim.RMSprop(self.second.parameters())
        self.listed = [torch.optim.Adam([self.log_scale], 0.1)]
        self.named = {"schedule": torch.optim.lr_scheduler.StepLR(self.optim, 2)}
        self.scaler = torch.amp.GradScaler("cpu", init_scale=2, growth_interval=2)
        self.steps, self.scale, self.mean = 0, 1.0, 0.0

    def _update_with_batch(self, batch):
        self.seen = batch
        y = self.scale * batch.rew_sum + self._generator.normal() + self.mean
        q = self.critic(batch.obs, batch.act) + self.second(batch.obs, batch.act) + self.log_scale
        self.scaler.scale((q[:, 0] - y).square().mean()).backward()
        self.steps += 1
        for optimizer in (self.optim, self.second.optim, *self.listed[: self.steps % 2]):
            optimizer.step()
        self.scaler.unscale_(self.optim)
        self.scaler.update()
        self.named["schedule"].step()
        self.zero_grad()
        self.log_scale.grad = None
        self.scale, self.mean = self.log_scale.exp(), np.float32(y.mean().item())
        self.scale = self.scale.detach()


class Offline(OfflineAlgorithmFromOffPolicyAlgorithm, Regression):
    pass


def trained(algorithm, updates):
    data = algorithm.process_buffer(steps()) if isinstance(algorithm, Offline) else steps()
    for _ in range(updates):
        algorithm.update(data, 3)
    return algorithm


@pytest.mark.parametrize("cls", [Regression, Offline])
@pytest.mark.parametrize(("saved_at", "used"), [(3, 0), (3, 2), (0, 3)])
def test_it_resumes_exactly_with_no_code_for_it(cls, saved_at, used):
    first, second, third = trained(cls(), saved_at), trained(cls(seed=1), used), cls(seed=2)
    second.load_state_dict(through_a_file(first.state_dict()))
    third.load_state_dict(second.state_dict())
    wanted = weights(trained(first, 4))
    assert all(torch.equal(weights(trained(each, 4)), wanted) for each in (second, third))


def test_a_load_that_fails_leaves_the_counters():
    algorithm, state = Regression(), trained(Regression(), 3).state_dict()
    del state["critic.layers.0.bias"]
    with pytest.raises(RuntimeError, match="Missing key"):
        algorithm.load_state_dict(state)
    assert torch.equal(weights(trained(algorithm, 2)), weights(trained(Regression(), 2)))


def test_settings_stay_the_loaders_and_an_optimiser_comes_back_whole():
    slow = partial(torch.optim.Adam, lr=1e-5)
    algorithm = learner(gamma=0.5, alpha=1, tau=0.5, policy_optim=slow)
    algorithm.load_state_dict(learner().state_dict())
    assert (algorithm.gamma, algorithm.alpha, algorithm.tau) == (0.5, 1, 0.5)
    assert algorithm.policy_optim.param_groups[0]["lr"] == 3e-4


def test_weights_alone_load_only_if_that_is_asked_for():
    stored, algorithm = torch.load(DATA / "state-weights-alone.pt"), Regression(seed=1)
    with pytest.raises(RuntimeError, match=r"weights alone.*strict=False"):
        algorithm.load_state_dict(stored)
    assert algorithm.load_state_dict(stored, strict=False).missing_keys == ["_extra_state"]
    assert all(torch.equal(weight, stored[name]) for name, weight in algorithm.named_parameters())


@pytest.mark.parametrize("used", [0, 2])
@pytest.mark.parametrize("number", [3, 4])
def test_a_stored_state_of_an_own_algorithm_opens_whole(number, used):
    stored = torch.load(DATA / f"state-own-format-{number}.pt", weights_only=True)
    algorithm = trained(Offline(seed=1), used)
    algorithm.load_state_dict(stored["state"])
    assert algorithm.steps == 3
    np.testing.assert_allclose(weights(trained(algorithm, 4)), stored["four updates later"], 1e-4)


class AddsColumns(OffPolicyAlgorithm):
    calls = 0

    def _preprocess_batch(self, batch, buffer, indices):
        self.calls += 1
        rows = super()._preprocess_batch(batch, buffer, indices)
        added = {"double": 2.0 * rows.obs.astype(float), "more": {"index": indices}}
        return Batch(rows, **added).to_numpy()


@pytest.mark.parametrize(
    "bases",
    [
        (AddsColumns, OfflineAlgorithmFromOffPolicyAlgorithm, Regression),
        (OfflineAlgorithmFromOffPolicyAlgorithm, AddsColumns, Regression),
        (Regression, AddsColumns, OfflineAlgorithmFromOffPolicyAlgorithm),
    ],
)
def test_preprocessing_runs_once_wherever_it_stands(bases):
    algorithm = type("Own", bases, {})()
    data = algorithm.process_buffer(steps(2))
    for _ in range(3):
        algorithm.update(data, 0)
    assert (algorithm.calls, algorithm.seen.extra.leaf("double").tolist()) == (1, [[0], [2]])


def test_further_columns_reach_the_update_and_floats_have_the_networks_dtype():
    algorithm = type("Own", (AddsColumns, Regression), {})()
    algorithm.update(filled(1, row(0, cost=0.5, safe=True)), 0)
    assert {path: leaf.dtype for path, leaf in algorithm.seen.extra.leaves()} == {
        "cost": torch.float32,
        "safe": torch.bool,
        "double": torch.float32,
        "more.index": torch.int64,
    }
    assert not Transitions(*torch.zeros(5)).extra.keys()


@pytest.mark.parametrize("cls", [Regression, Offline])
def test_a_reward_is_changed_at_each_step_of_a_window(cls):
    algorithm = type("Own", (cls,), {"_reward": lambda self, rew: 2 * rew - 5})(horizon=2)
    source = steps(3)
    with warnings.catch_warnings(action="error"):
        algorithm.update(algorithm.process_buffer(source) if cls is Offline else source, 0)
    assert algorithm.seen.rew_sum.tolist() == [-4.5, -4.5, -3]
    assert source[:].rew.tolist() == [1, 1, 1]


def test_preprocessing_must_build_on_that_of_the_base():
    own = type("Own", (Offline,), {"_preprocess_batch": lambda self, batch, *_: batch})()
    with pytest.raises(ValueError, match=r"keep the columns that super\(\) gives"):
        own.process_buffer(steps())


def test_a_column_named_prepared_is_refused_unless_processing_made_it():
    source, algorithm = filled(1, row(0, prepared=1.0)), Offline()
    for use in (algorithm.process_buffer, partial(Regression().update, sample_size=0)):
        with pytest.raises(ValueError, match="key 'prepared' is reserved"):
            use(source)
    assert len(algorithm.process_buffer(algorithm.process_buffer(steps(2)))) == 2
