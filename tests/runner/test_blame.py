"""Bad adapters are told from bad libraries, and neither leaves a trace."""

import os
import random
import sys
import warnings

import numpy as np
import pytest
import torch

from rlspec_properties.runner.checking.isolation import isolated
from tests import adapters, specimen


@pytest.mark.parametrize(
    ("target", "rule", "outcome", "message"),
    [
        ("LibraryCrashes", "buffer.fifo", "fail", "OverflowError"),
        ("Misspelt", "buffer.ordered", "error", "AttributeError"),
        ("Exits", "buffer.ordered", "error", "SystemExit"),
        ("WrongShape", "buffer.ordered", "error", "rew with shape"),
        ("WrongType", "buffer.ordered", "error", "must return a mapping"),
    ],
)
def test_blame_falls_on_the_right_side(check, target, rule, outcome, message):
    run = check(target, "--only", "buffer.ordered", "--only", "buffer.seeded")
    assert (run.code, run.outcomes()[target, rule]) == (1, outcome)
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


def test_an_unruly_adapter_leaves_no_trace_in_its_process():
    specimen.check(adapters.Sound, "buffer.ordered", examples=2)  # does what importing does
    before = global_state()
    assert specimen.check(adapters.Unruly, "buffer.ordered", examples=2).outcome == "pass"
    assert global_state() == before


def test_deterministic_algorithms_are_put_back():
    with isolated("cpu"):
        torch.set_deterministic_debug_mode("warn")
        with isolated("cpu"):
            torch.set_deterministic_debug_mode("error")
        assert torch.is_deterministic_algorithms_warn_only_enabled()
    assert not torch.are_deterministic_algorithms_enabled()


def test_an_unruly_adapters_output_is_discarded(check):
    run = check("Unruly", "--only", "buffer.ordered")
    assert (run.code, "noise" in run.out + run.err) == (0, False)


def test_tf32_is_off_during_a_check_and_comes_back():
    class Looks(adapters.Sound):
        def ordered(self):
            assert not torch.backends.cudnn.allow_tf32
            assert not torch.backends.cuda.matmul.allow_tf32
            return super().ordered()

    assert specimen.check(Looks, "buffer.ordered", examples=2).outcome == "pass"
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="needs torch 2.9")
def test_tf32_is_off_though_the_switch_for_all_backends_is_on():
    cuda, cudnn, mkldnn = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    switches = cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn
    with isolated("cpu"):  # which undoes this test's own changes
        for switch in switches:
            switch.fp32_precision = "none"
        with torch.backends.flags(fp32_precision="tf32"):
            with isolated("cpu"):
                assert {switch.fp32_precision for switch in switches} == {"ieee"}
                assert not cudnn.allow_tf32
            assert {switch.fp32_precision for switch in switches} == {"tf32"}
