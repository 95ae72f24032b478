"""What a learner refuses, and what it leaves alone."""

import copy
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from rlspec import TD3, TD3BC, Actor, Critic
from tests.reference.rows import DATA, filled, learner, numbers, row, steps, weights

SGD = partial(torch.optim.SGD, lr=0.1, momentum=0.9)


def typed(dtype, cls=TD3, **settings):
    networks = Actor(1, 1, hidden=4), Critic(1, 1, 4), Critic(1, 1, 4)
    named = zip(("policy", "critic", "critic2"), networks, strict=True)
    return learner(cls, **{name: network.to(dtype) for name, network in named}, **settings)


@pytest.mark.parametrize("key", ["obs", "act", "rew", "obs_next"])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [(torch.float32, 1e39), (torch.float32, -2e19), (torch.half, 65505), (torch.double, 2e154)],
)
def test_a_value_that_overflows_the_networks_is_refused(key, dtype, value):
    buffer = filled(1, row(0, **{key: value if key == "rew" else [value]}))
    online, offline = typed(dtype), typed(dtype, TD3BC, normalize_obs=False)
    before = weights(online)
    for use in (lambda: online.update(buffer, 0), lambda: offline.process_buffer(buffer)):
        with pytest.raises(ValueError, match=f"key '{key}' reaches .*networks in {dtype} take"):
            use()
    assert torch.equal(weights(online), before)


@pytest.mark.parametrize(("dtype", "value"), [(torch.half, 65504), (torch.float32, 1.8e19)])
def test_the_largest_values_are_taken(dtype, value):
    data = typed(dtype, TD3BC).process_buffer(filled(1, row(0, rew=-value)))
    assert data[0].prepared.rew_sum == -value


def test_unsigned_observations_are_taken():
    buffer = filled(1, row(0, obs=np.uint8([255]), obs_next=np.uint8([0])))
    assert learner(normalize_obs=False).process_buffer(buffer)[0].prepared.obs == 255


def test_rewards_that_overflow_only_in_their_sum_are_refused():
    buffer = filled(2, row(0, rew=4e4), row(1, rew=4e4))
    with pytest.raises(ValueError, match="key 'rew' reaches 80000"):
        typed(torch.half, gamma=1, n_step_return_horizon=2).update(buffer, 0)


@pytest.mark.filterwarnings("ignore:overflow")
def test_observations_whose_variance_overflows_are_refused():
    with pytest.raises(ValueError, match="too large to normalise"):
        learner().process_buffer(filled(2, row(0, obs=[1e200]), row(1, obs=[-1e200])))


def with_action(value):
    return filled(1, row(0, act=np.float32([value])))


@pytest.mark.parametrize("action", [2, -2, 1.002])
@pytest.mark.parametrize("cls", [TD3, TD3BC])
def test_actions_beyond_the_default_bound_are_refused(cls, action):
    algorithm = learner(cls)
    use = algorithm.process_buffer if cls is TD3BC else partial(algorithm.update, sample_size=0)
    use(with_action(1.0009))  # rounding
    before = weights(algorithm)
    with pytest.raises(ValueError, match=f"actions reach {abs(action)}, .*give .* as max_action"):
        use(with_action(action))
    assert torch.equal(weights(algorithm), before)


def test_a_bound_that_the_caller_gave_is_trusted():
    with warnings.catch_warnings(action="error"):
        data = learner(max_action=1).process_buffer(with_action(2))
        assert learner(TD3, max_action=1).update(with_action(2), 0).critic1_loss > 0
    other = learner()
    other.process_buffer(with_action(0))
    with pytest.raises(ValueError, match="actions reach 2"):
        other.update(data, 0)


@pytest.mark.parametrize("outer", [True, False])
def test_acting_keeps_the_mode_of_each_layer(outer):
    policy = nn.Sequential(nn.BatchNorm1d(1), nn.Tanh()).train(outer)
    policy[0].train(not outer)
    algorithm = learner(TD3, policy=policy)
    algorithm.act([[1.0]])
    with pytest.raises(ValueError, match="expected 2D"):
        algorithm.act([1.0])
    assert [layer.training for layer in policy.modules()] == [outer, not outer, outer]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda data: data.reset(), "read-only"),
        (lambda data: data.end_episodes(), "read-only"),
        (lambda data: type(data).from_data(**steps()[:]), "from process_buffer alone"),
    ],
)
def test_a_processed_buffer_is_neither_emptied_nor_cut(misuse, message):
    data = learner().process_buffer(steps(2))
    with pytest.raises(TypeError, match=message):
        misuse(data)
    assert (numbers(data), data[:].truncated.tolist()) == ([0, 1], [False, False])


class WithAnotherOptimizer(TD3BC):
    """Format 2 had no place for it."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.spare_optim = SGD(self.policy.parameters())


def stepped(algorithm):
    data = algorithm.process_buffer(steps()) if isinstance(algorithm, TD3BC) else steps()
    for _ in range(2):
        algorithm.update(data, 3)
    return algorithm


def format_1(algorithm):
    extra = {
        "format": 1,
        "updates": stepped(algorithm)._updates,
        "generator": algorithm._generator.bit_generator.state,
        "policy_optim": algorithm.policy_optim.state_dict(),
        "critic_optim": algorithm.critic_optim.state_dict(),
    }
    if isinstance(algorithm, TD3BC):
        extra |= {
            key: algorithm.get_extra_state()[key] for key in ("normalize_obs", "normalization")
        }
    return algorithm.state_dict() | {"_extra_state": extra}


def saved(**settings):
    return stepped(learner(**settings)).state_dict()


def stored(number):
    return torch.load(DATA / f"state-format-{number}.pt", weights_only=True)


@pytest.mark.parametrize(
    ("settings", "state", "message"),
    [
        (
            {"policy": Actor(1, 1, 2, 4), "max_action": 2},
            saved,
            r"max_action 1\.0, but here it is 2",
        ),
        ({"cls": WithAnotherOptimizer}, saved, "spare_optim None, but here it is 'SGD'"),
        ({}, partial(saved, cls=WithAnotherOptimizer), "'spare_optim', which is missing here"),
        ({"cls": TD3}, saved, "algorithm 'TD3BC', but here it is 'TD3'"),
        ({"normalize_obs": False}, saved, "normalize_obs=False"),
        ({}, partial(saved, normalize_obs=False), "normalize_obs=True"),
        ({}, partial(saved, policy_optim=SGD), "policy_optim 'SGD', but here it is 'Adam'"),
        ({"critic_optim": torch.optim.Adamax}, saved, "critic_optim 'Adam'"),
        ({"cls": TD3}, lambda: stored(1)["state"], "algorithm 'TD3BC'"),
        ({"cls": WithAnotherOptimizer}, lambda: stored(3)["state"], "spare_optim None"),
        ({"policy_optim": SGD}, lambda: stored(1)["state"], "not of SGD: it lacks.*momentum"),
        ({}, lambda: format_1(learner(critic_optim=SGD)), "not of Adam: it lacks.*betas"),
        ({}, lambda: format_1(learner(TD3)), "algorithm 'TD3'"),
    ],
)
def test_a_state_that_would_mean_something_else_is_refused(settings, state, message):
    algorithm = stepped(learner(weights_seed=1, **settings))
    twin = copy.deepcopy(algorithm)
    with pytest.raises(ValueError, match=message):
        algorithm.load_state_dict(state())
    assert torch.equal(weights(stepped(algorithm)), weights(stepped(twin)))


def test_format_1_opens_in_a_subclass_with_an_optimiser_that_it_lacks():
    first, second = learner(), learner(WithAnotherOptimizer, weights_seed=1)
    second.load_state_dict(format_1(first))
    assert torch.equal(weights(stepped(first)), weights(stepped(second)))


def test_a_td3_of_format_1_resumes_also_from_an_older_torch():
    first, second = learner(TD3), learner(TD3, weights_seed=1)
    state = format_1(first)
    state["_extra_state"]["policy_optim"]["param_groups"][0].pop("decoupled_weight_decay", None)
    second.load_state_dict(state)
    assert torch.equal(weights(stepped(first)), weights(stepped(second)))


@pytest.mark.parametrize(
    ("number", "cls"), [(2, TD3BC), (2, WithAnotherOptimizer), (3, TD3BC), (4, TD3BC)]
)
def test_a_stored_state_opens_whole(number, cls):
    algorithm = learner(cls, weights_seed=1, seed=5)
    algorithm.load_state_dict(stored(number)["state"])
    np.testing.assert_allclose(
        weights(stepped(algorithm)), stored(number)["two updates later"], atol=1e-6
    )
