import copy
import json
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from rlspec import TD3, TD3BC, Actor, Critic, ReplayBuffer
from rlspec.td3 import smoothed_action
from rlspec.td3bc import td3bc_actor_loss
from tests.chapters.offline.specimens import CachesReturns
from tests.reference.rows import DATA, filled, learner, numbers, row, steps, through_a_file, weights


@pytest.mark.parametrize(
    "case", json.loads((DATA / "td3bc_authors_steps.json").read_text()), ids=["quiet", "noisy"]
)
def test_it_reproduces_the_authors_steps(case):
    settings, draws = dict(case["settings"]), iter(case["standard_normal_draws"] or ())
    updates, sgd = (
        settings.pop("steps"),
        partial(torch.optim.SGD, lr=settings.pop("sgd_learning_rate")),
    )

    class GivenNoise(TD3BC):
        def _standard_normal(self, shape):
            return np.array(next(draws, np.zeros(shape)))

    algorithm = GivenNoise(
        policy=Actor(3, 2, settings["max_action"], 8),
        critic=Critic(3, 2, 8),
        critic2=Critic(3, 2, 8),
        policy_optim=sgd,
        critic_optim=sgd,
        normalize_obs=False,
        **settings,
    )
    for name, network in case["before"].items():
        for weight, values in zip(getattr(algorithm, name).parameters(), network, strict=True):
            weight.detach().copy_(torch.tensor(values))
    data = algorithm.process_buffer(ReplayBuffer.from_data(**case["batch"]))
    for _ in range(updates):
        algorithm.update(data, 0)
    for name, network in case["after"].items():
        for weight, values in zip(getattr(algorithm, name).parameters(), network, strict=True):
            np.testing.assert_allclose(weight.detach(), values, rtol=0, atol=1e-5)


def test_processing_keeps_the_order_of_a_wrapped_buffer():
    assert numbers(learner().process_buffer(filled(4, *range(6))).sample(0)[0]) == [2, 3, 4, 5]


@pytest.mark.parametrize("write", ["add", "extend", "set_batch"])
def test_the_processed_buffer_refuses_writes_and_the_source_goes_on(write):
    source = filled(8, 0, 1, 2)
    data = learner().process_buffer(source)
    with pytest.raises(TypeError, match="read-only"):
        getattr(data, write)(data[:])
    assert source.add(row(3)).tolist() == [3]
    assert numbers(data) == [0, 1, 2]


def test_the_diamond_registers_all_six_networks():
    assert len(list(learner().children())) == 6
    assert [cls.__name__ for cls in TD3BC.__mro__[1:5]] == [
        "OfflineAlgorithmFromOffPolicyAlgorithm",
        "OfflineAlgorithm",
        "TD3",
        "OffPolicyAlgorithm",
    ]


def test_four_calls_make_two_actor_steps_while_the_buffer_grows():
    algorithm, buffer, stats = learner(TD3), ReplayBuffer(3), []
    for number in range(4):
        buffer.add(row(number))
        stats.append(algorithm.update(buffer, None))
    assert [type(each.actor_loss) for each in stats] == [type(None), float] * 2
    assert f"critic2_loss={stats[0].critic2_loss}, actor_loss=None" in repr(stats[0])


def test_stats_are_the_losses_before_the_step():
    algorithm, point = learner(TD3, gamma=0), torch.zeros(1, 1)
    errors = [
        (critic(point, point).item() - 1) ** 2 for critic in (algorithm.critic, algorithm.critic2)
    ]
    stats = algorithm.update(steps(1), 0)
    assert [stats.critic1_loss, stats.critic2_loss] == pytest.approx(errors)


def test_noise_differs_between_dimensions():
    assert abs(np.corrcoef(learner()._standard_normal((2000, 2)).T)[0, 1]) < 0.1


def test_the_target_action_is_clamped():
    assert smoothed_action(torch.tensor(0.8), torch.tensor(0.5), 0.5, 1).item() == 1


def test_targets_do_not_follow_a_change_of_the_online_weights():
    algorithm = learner()
    before = weights(algorithm.critic_target)
    algorithm.critic.layers[0].reset_parameters()
    assert torch.equal(weights(algorithm.critic_target), before)


def test_lambda_uses_q_at_the_policys_action():
    q = torch.tensor([0.5], requires_grad=True)
    td3bc_actor_loss(q, q.detach(), torch.ones(1), alpha=2.5).backward()
    assert q.grad.item() == -5


def trained(algorithm, updates):
    data = algorithm.process_buffer(steps())
    for _ in range(updates):
        algorithm.update(data, 3)
    return algorithm


@pytest.mark.parametrize("cls", [TD3, TD3BC])
def test_the_defaults_are_the_papers(cls):
    algorithm = learner(cls)
    defaults = {
        "max_action": 1,
        "gamma": 0.99,
        "tau": 0.005,
        "policy_noise": 0.2,
        "noise_clip": 0.5,
    }
    defaults |= {"update_actor_freq": 2, "n_step_return_horizon": 1}
    defaults |= {"alpha": 2.5, "normalize_obs": True} if cls is TD3BC else {}
    assert {name: getattr(algorithm, name) for name in defaults} == defaults
    assert algorithm.policy_optim.defaults["lr"] == algorithm.critic_optim.defaults["lr"] == 3e-4
    assert algorithm._generator.random() == np.random.default_rng(0).random()
    assert Actor(1, 1).layers[2].weight.shape == Critic(1, 1).layers[2].weight.shape == (256, 256)


@pytest.mark.parametrize(("bound", "message"), [(0, "above 0"), (-1, "finite .*got -1")])
def test_the_bound_is_positive_for_any_policy(bound, message):
    with pytest.raises(ValueError, match=f"max_action must be {message}"):
        learner(policy=nn.Linear(1, 1), max_action=bound)


def test_its_randomness_is_its_own():
    first, second, other = learner(), learner(), learner(seed=1)
    global_state = torch.get_rng_state()
    assert torch.equal(weights(trained(first, 3)), weights(trained(second, 3)))
    assert not torch.equal(weights(first), weights(trained(other, 3)))
    assert torch.equal(torch.get_rng_state(), global_state)


@pytest.mark.parametrize("carry", [through_a_file, lambda state: state])
def test_it_resumes_exactly(carry):
    first, second = trained(learner(), 3), learner(weights_seed=1, seed=1)
    second.load_state_dict(carry(first.state_dict()))
    assert torch.equal(weights(trained(first, 3)), weights(trained(second, 3)))


def test_a_state_of_format_1_opens_whole():
    stored, algorithm = torch.load(DATA / "state-format-1.pt", weights_only=True), learner(seed=5)
    algorithm.load_state_dict(stored["state"])
    np.testing.assert_allclose(
        weights(trained(algorithm, 3)), stored["three updates later"], atol=1e-6
    )


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        (lambda: trained(learner(critic2=Critic(1, 1, 5)), 1).state_dict(), {}, "size mismatch"),
        (lambda: learner(TD3).state_dict(), {}, "algorithm 'TD3', but here it is 'TD3BC'"),
        (lambda: {"_extra_state": {"format": 5}}, {}, "has format 5"),
        (lambda: {"_extra_state": {"format": 0}}, {}, "has format 0"),
        (lambda: {"_extra_state": learner().get_extra_state()}, {}, "Missing key"),
        (lambda: dict(learner().named_parameters()), {}, "weights alone.*strict=False"),
        (lambda: learner().state_dict(), {"assign": True}, "assign"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(state, options, message):
    algorithm = trained(learner(), 3)
    twin = copy.deepcopy(algorithm)
    with pytest.raises((ValueError, RuntimeError), match=message):
        algorithm.load_state_dict(state(), **options)
    assert torch.equal(weights(trained(algorithm, 2)), weights(trained(twin, 2)))


def test_normalisation_is_fitted_once_and_used_in_acting():
    algorithm = learner()
    with pytest.raises(RuntimeError, match="process_buffer"):
        algorithm.act([0.0])
    with pytest.raises(ValueError, match="'rew' holds NaN"):
        algorithm.process_buffer(filled(1, row(50, rew=np.nan)))
    algorithm.process_buffer(filled(2, 0, 4))
    later = algorithm.process_buffer(filled(1, 6))
    assert later[0].prepared.obs.item() == pytest.approx(4 / 2.001)
    assert algorithm.act([6]).item() == pytest.approx(
        algorithm.policy(torch.tensor([4 / 2.001])).item()
    )
    for size in (0, 2):
        with pytest.raises(ValueError, match=rf"shape \(1,\), got \({size},\)"):
            algorithm.act(np.ones(size))


class Flat(nn.Module):
    """A critic with a buffer, a frozen weight and a result of shape (B,)."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
        self.layers[0].bias.requires_grad_(False)

    def forward(self, obs, act):
        return self.layers(torch.cat([obs, act], 1))[:, 0]


def test_it_follows_the_users_modules_and_dtype():
    policy = nn.Sequential(nn.Linear(1, 1), nn.Dropout(0.5), nn.Tanh()).double()
    algorithm = learner(policy=policy, critic=Flat().double(), critic2=Flat().double()).train()
    trained(algorithm, 2)
    assert not algorithm.critic_target.training
    assert algorithm.critic_target.layers[0].running_mean.any()
    actions = algorithm.act(np.ones((50, 1), np.float32))
    assert (actions.dtype, len(np.unique(actions.round(9))), policy.training) == (
        np.float64,
        1,
        True,
    )


@pytest.mark.parametrize(
    "setting",
    [
        {"gamma": 1.1},
        {"gamma": "0.9"},
        {"tau": -0.1},
        {"alpha": np.nan},
        {"max_action": 0},
        {"max_action": "1"},
        {"tau": 1.1},
        {"n_step_return_horizon": 0},
        {"noise_clip": -1},
        {"policy_noise": np.inf},
        {"update_actor_freq": 0},
        {"n_step_return_horizon": 1.5},
        {"seed": -1},
        dict.fromkeys(["critic", "critic2"], Critic(1, 1, 4)),
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_out_of_range_is_named(setting):
    with pytest.raises((TypeError, ValueError), match=next(iter(setting))):
        learner(**setting)


class TwoValues(Critic):
    def forward(self, obs, act):
        return super().forward(obs, act).expand(-1, 2)


@pytest.mark.parametrize(
    ("build", "data", "message"),
    [
        (learner, lambda _: steps(), "unprocessed"),
        (learner, lambda it: it.process_buffer(ReplayBuffer(1)), "empty"),
        (learner, lambda _: learner(gamma=0.5).process_buffer(steps()), "another gamma"),
        (learner, lambda _: learner().process_buffer(steps()), "another normalisation"),
        (learner, lambda it: it.process_buffer(filled(1, row(np.nan))), "'obs' holds NaN"),
        (
            learner,
            lambda it: it.process_buffer(filled(1, row(0, obs={"a": 1}))),
            "'obs' does not hold an array",
        ),
        (partial(learner, TD3), lambda _: ReplayBuffer(1), "empty"),
        (partial(learner, TD3), lambda _: filled(1, row(0, act=[np.inf])), "'act' holds NaN"),
        (partial(learner, TD3), lambda _: filled(1, row(0, obs_next=[np.nan])), "'obs_next' holds"),
        (partial(learner, TD3), lambda _: filled(1, row(0, act=0.0)), "key 'act' has shape"),
        (partial(learner, TD3), lambda _: filled(1, row(0, act=[0, 0])), "key 'act' has shape"),
        (
            partial(learner, TD3, critic2=TwoValues(1, 1, 4)),
            lambda _: steps(),
            "a critic must give",
        ),
    ],
)
def test_bad_data_is_refused_before_any_weight_moves(build, data, message):
    algorithm = build()
    before = weights(algorithm)
    with pytest.raises((TypeError, ValueError), match=message):
        algorithm.update(data(algorithm), 0)
    assert torch.equal(weights(algorithm), before)


def test_a_bound_that_is_not_the_actors_and_a_ready_made_optimiser_are_refused():
    for bound in (0.5, 2.0):
        with pytest.raises(ValueError, match="but the policy's is 1"):
            learner(max_action=bound)
    for name in ("policy_optim", "critic_optim"):
        with pytest.raises(TypeError, match="take parameters"):
            learner(**{name: learner().policy_optim})


@pytest.mark.parametrize(("cls", "value", "margin"), [(TD3BC, 10, 0.1), (CachesReturns, 1, 0.01)])
def test_reward_1_for_ever_is_worth_10_unless_returns_are_cached(cls, value, margin):
    adam = partial(torch.optim.Adam, lr=0.03)
    algorithm = learner(
        cls,
        gamma=0.9,
        tau=0.5,
        alpha=0,
        update_actor_freq=1,
        policy_noise=0,
        critic_optim=adam,
        policy_optim=adam,
    )
    for weight in (*algorithm.critic_target.parameters(), *algorithm.critic2_target.parameters()):
        weight.zero_()
    data = algorithm.process_buffer(filled(1, row(0, obs_next=np.float32([0]))))
    for _ in range(250):
        algorithm.update(data, 4)
    for critic in (algorithm.critic, algorithm.critic2):
        assert critic(torch.zeros(1, 1), torch.zeros(1, 1)).item() == pytest.approx(
            value, abs=margin
        )
