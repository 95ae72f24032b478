"""The parts on which a user builds another algorithm."""

import pydoc
from dataclasses import FrozenInstanceError
from inspect import signature

import numpy as np
import pytest
import torch
from torch import nn

from rlspec import (
    TD3,
    TD3BC,
    Actor,
    Critic,
    OfflineAlgorithm,
    OffPolicyAlgorithm,
    ReplayBuffer,
    Transitions,
)
from rlspec.networks import adam, polyak_step
from rlspec.settings import non_negative, whole_number
from tests.reference.rows import learner, steps


def test_an_offline_algorithm_must_supply_three_methods():
    with pytest.raises(TypeError, match=r"_preprocess_batch.*_update_with_batch.*process_buffer"):
        OfflineAlgorithm(seed=0)


@pytest.mark.parametrize("cls", [OfflineAlgorithm, OffPolicyAlgorithm, TD3, TD3BC])
def test_settings_go_by_name(cls):
    assert all("KEYWORD" in each.kind.name for each in signature(cls).parameters.values())
    with pytest.raises(TypeError, match="positional"):
        cls.__init__(None, 0)


def test_td3bc_names_all_that_td3_takes_with_the_same_defaults():
    own, td3s = dict(signature(TD3BC).parameters), dict(signature(TD3).parameters)
    assert (own.pop("alpha").default, own.pop("normalize_obs").default) == (2.5, True)
    assert own == td3s
    assert len(td3s) == 13


@pytest.mark.parametrize("cls", [TD3, TD3BC, Actor, Critic, OffPolicyAlgorithm, ReplayBuffer])
def test_help_explains_every_argument(cls):
    text = pydoc.render_doc(cls, renderer=pydoc.plaintext)
    assert [name for name in signature(cls).parameters if f"  {name}: " not in text] == []


@pytest.mark.parametrize("check", [whole_number, non_negative])
def test_a_bound_goes_by_name_so_that_it_is_not_taken_for_the_other(check):
    with pytest.raises(TypeError, match="positional"):
        check("size", 1, 1)


def test_transitions_share_the_rows_and_what_is_prepared_cannot_be_reassigned():
    data = learner().process_buffer(steps())
    rows = data[:]
    transitions = Transitions.from_batch(rows, torch.float32, torch.device("cpu"))
    assert np.shares_memory(transitions.act.numpy(), rows.act)
    with pytest.raises(FrozenInstanceError):
        transitions.act = None
    with pytest.raises(FrozenInstanceError):
        data.preprocessing["normalisation"].mean = (0,)


def test_acting_and_targets_build_no_graph():
    algorithm, graphs = learner(TD3, update_actor_freq=1), []
    targets = algorithm.policy_target, algorithm.critic_target, algorithm.critic2_target
    for network in (algorithm.policy, *targets):
        network.register_forward_hook(lambda *_: graphs.append(torch.is_grad_enabled()))
    algorithm.act([0.0])
    algorithm.update(steps(), 2)
    assert graphs == [False, False, False, False, True]  # the last is the actor's step
    assert not any(weight.requires_grad for each in targets for weight in each.parameters())


def test_training_mode_reaches_all_but_the_targets():
    algorithm = learner().eval().train()
    modes = {name: network.training for name, network in algorithm.named_children()}
    assert modes == {name: not name.endswith("_target") for name in modes}


@pytest.mark.parametrize("leading", [(), (5,), (5, 4)])
def test_the_networks_take_any_leading_axes(leading):
    obs = torch.ones(*leading, 3)
    assert Critic(3, 2, 4)(obs, Actor(3, 2, hidden=4)(obs)).shape == (*leading, 1)


def test_the_networks_keep_no_second_copy_of_a_hidden_layer():
    assert [layer.inplace for layer in Critic(1, 1, 4).layers[1::2]] == [True, True]


@pytest.mark.parametrize(
    ("devices", "fused"), [(["cpu"], True), (["meta"], False), (["meta", "cpu"], False)]
)
def test_adam_is_fused_where_its_first_weight_has_the_kernel(devices, fused):
    optimizer = adam(nn.Parameter(torch.ones(1, device=device)) for device in devices)
    assert optimizer.defaults["fused"] is fused


@pytest.mark.parametrize("lacks", ["affine", "track_running_stats"])
def test_a_target_cannot_follow_a_network_of_another_build(lacks):
    with pytest.raises(ValueError, match="longer"):
        polyak_step(nn.BatchNorm1d(1, **{lacks: False}), nn.BatchNorm1d(1), 0.5)
