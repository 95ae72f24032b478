"""Sound subjects are not accused, and bad adapters are told from bad libraries."""

import os
import random
import sys
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from rlspec_properties.models.rows import flatten
from rlspec_properties.rules import RULES

from rlspec import Batch, ReplayBuffer
from rlspec_properties import strategies


@pytest.mark.parametrize(
    "target",
    [
        "ListBuffer",
        "WithoutReplacement",
        "Permutes",
        "Guarded",
        "ReadsTheFollowingRow",
        "SortsItsSamples",
    ],
)
def test_a_sound_buffer_of_another_design_passes(check, target):
    outcomes = check(target).outcomes()
    assert set(outcomes.values()) == {"pass", "unsupported"}
    assert outcomes[target, "buffer.sample-uniform"] == outcomes[target, "buffer.fifo"] == "pass"


def test_rows_may_wait_for_their_window_inside_the_ring(check):
    assert set(check("WaitsInTheRing").outcomes().values()) == {"pass"}


@pytest.mark.parametrize(
    ("name", "rule"), [("Batch", "batch.inplace-shares"), ("ReplayBuffer", "buffer.bulk")]
)
def test_a_class_with_tianshous_names_needs_no_adapter(check, name, rule):
    assert check(f"rlspec:{name}", "--only", rule).outcomes() == {(name, rule): "pass"}


@pytest.mark.parametrize(
    ("target", "outcome", "message"),
    [
        ("LibraryCrashes", "fail", "OverflowError"),
        ("Misspelt", "error", "AttributeError"),
        ("Exits", "error", "SystemExit"),
        ("WrongShape", "error", "rew with shape"),
        ("WrongType", "error", "must return a mapping"),
    ],
)
def test_blame_falls_on_the_right_side(check, target, outcome, message):
    run = check(target, "--only", "buffer.ordered", "--only", "buffer.seeded")
    assert (run.code, run.outcomes()[target, "buffer.ordered"]) == (1, outcome)
    assert message in run.out


def test_a_broken_operation_spoils_no_rule_that_does_not_need_it(check):
    outcomes = check("Misspelt", "--only", "buffer.s").outcomes()
    assert outcomes["Misspelt", "buffer.sample-uniform"] == "pass"


def test_a_librarys_text_stays_text(check):
    assert r"[bold]full\x1b[2J" in check("LibraryCrashes", "--only", "buffer.ordered").out


def global_state():
    matmul = getattr(torch.backends.mkldnn, "matmul", None)
    return (
        (os.getcwd(), sorted(os.environ), sys.stdout, warnings.filters[:], np.geterr()),  # noqa: PTH109
        (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        (
            torch.ones(1).dtype,
            torch.ones(1).device,
            torch.is_grad_enabled(),
            torch.get_num_threads(),
        ),
        (getattr(matmul, "fp32_precision", None), torch.get_float32_matmul_precision()),
    )


def test_an_unruly_adapter_leaves_no_trace(check):
    check("Sound", "--only", "buffer.ordered")  # whatever importing does, it has done by now
    before = global_state()
    run = check("Unruly", "--only", "buffer.ordered")
    assert global_state() == before
    assert (run.code, "noise" in run.out + run.err) == (0, False)


def test_every_case_survives_its_repr():
    names = {name: getattr(strategies, name) for name in strategies.__all__}
    for rule in RULES.values():
        for case in rule.inputs.sweep:
            assert eval(repr(case), names) == case


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(strategies.transitions(), strategies.conversions())
def test_the_strategies_serve_a_users_own_property(rows, conversion):
    stored = dict(ReplayBuffer.from_data(**rows)[:].leaves())
    np.testing.assert_equal(stored, flatten(rows))
    assert len(list(Batch(conversion.build()).to_torch().leaves())) == len(conversion.leaves())
