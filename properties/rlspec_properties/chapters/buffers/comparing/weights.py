"""Comparing a prioritised buffer's weights and draws with its priorities."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from rlspec_properties.chapters.buffers.comparing.frequencies import expect_chances
from rlspec_properties.chapters.buffers.driving.run import SKEWED, Run
from rlspec_properties.core.arrays import Array, show
from rlspec_properties.core.verdicts import Unsupported, Violation


def draw(run: Run, count: int) -> tuple[Array, Array]:
    """One sample, as ranks among the live rows, and weights."""
    rows = run.read("sample", count)
    return run.ranks("sample", rows["act"]), rows["weight"].copy()


def expect_priorities(run: Run) -> None:
    """Weights show a priority exactly. Frequencies show whether the draws use the same one."""
    priorities = run.model.ranked()
    if not (priorities.certain or priorities.choices):
        raise Unsupported("the largest priority in the buffer was overwritten")

    if priorities.choices and run.declared.updates_last_sample:
        _settle_choice(run)

    def expect_with(choice: Mapping[int, float]) -> None:
        priorities.of = {**priorities.of, **choice}
        expect_weights(run, *draw(run, 16 * len(priorities.of)))
        expect_frequencies(run, 1024, 1)

    *others, last = priorities.choices or [{}]
    for choice in others:
        with suppress(Violation):
            return expect_with(choice)
    return expect_with(last)


def _settle_choice(run: Run) -> None:
    """Tell by one sample's weights which priority a row has, before the next update sets it."""
    priorities = run.model.ranked()
    sample = run.sample_for_update(16 * len(priorities.of))
    ranks = run.ranks("sample", sample["act"])
    fitting, failures = [], []
    for choice in priorities.choices:
        priorities.of = {**priorities.of, **choice}
        try:
            expect_weights(run, ranks, sample["weight"])
        except Violation as failure:
            failures.append(failure)
        else:
            fitting.append(choice)
    if not fitting:
        raise failures[-1]
    if len(fitting) > 1:
        raise Unsupported("one sample does not show which priority the row has")
    priorities.of, priorities.choices = {**priorities.of, **fitting[0]}, []
    run.keep_priorities(sample["act"], sample["index"])


def expect_weights(run: Run, ranks: Array, weights: Array) -> None:
    priorities = run.model.ranked()
    wanted = priorities.weights(ranks)
    for at in np.flatnonzero(~(np.abs(weights - wanted) <= priorities.tolerance() * wanted)):
        row, mass = run.model.live()[ranks[at]], priorities.masses()[ranks[at]]
        raise Violation(
            f"sample gave row {row}, of priority {priorities.of[row]:g}, the wrong weight",
            f"{wanted[at]:.6g} = (the least mass in the {run.declared.weights_over} / its mass)"
            f"^β = ({priorities.least(ranks):.6g} / {mass:.6g})^{priorities.beta:g}",
            f"{weights[at]:.6g}",
            "wrong weight",
        ).remark(_told(run))


def expect_frequencies(run: Run, count: int, calls: int) -> None:
    total = count * calls
    count = run.sample_size(count if run.replaces(count) else 1)
    calls = calls if count * calls >= total else min(total, 2000) // count
    ranks = np.concatenate([draw(run, count)[0] for _ in range(max(calls, 1))])
    try:
        expect_chances(run.model, ranks, SKEWED)
    except Violation as violation:
        raise violation.remark(_told(run)) from None


def _told(run: Run) -> str:
    return f"The priorities, oldest row first: {show(np.array([*run.model.ranked().of.values()]))}"
