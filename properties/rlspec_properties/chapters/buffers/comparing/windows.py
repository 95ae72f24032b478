"""What is asked of stacks and slices alike."""

from contextlib import suppress

import numpy as np

from rlspec_properties.chapters.buffers.comparing.frequencies import expect_chances
from rlspec_properties.chapters.buffers.comparing.slices import (
    expect_consecutive,
    expect_masks,
    expect_steps,
    read_slices,
)
from rlspec_properties.chapters.buffers.comparing.stacks import expect_next_stacks, expect_stacks
from rlspec_properties.chapters.buffers.driving.driver import BufferDriver
from rlspec_properties.chapters.buffers.driving.run import Run
from rlspec_properties.chapters.buffers.inputs.cases import History
from rlspec_properties.chapters.buffers.inputs.steps import Add
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.verdicts import Hidden, precondition, unless_broken

PLAINEST = History(8, (Add(4, "terminated"), Add(3)))


def expect_windows(subject: BufferDriver, run: Run) -> None:
    """Judge all that is within the windows, for a rule that is about how they were written."""
    if "slices" in run.window_reads:
        slices = read_slices(run)
        expect_steps(run, slices)
        expect_masks(run, slices)
    if "stacks" in run.window_reads:
        expect_stacks(run, "obs")
        # Next stacks that are wrong in the plainest history must not hide all other defects.
        plainest = subject.fit_history(PLAINEST)
        with suppress(Hidden), unless_broken(lambda: expect_next_stacks(subject.play(plainest))):
            expect_stacks(run, "obs_next")


def drawn_steps(run: Run, operation: str, count: int) -> Array:
    """For each window that is drawn, the rows that a learner learns from. -1 is padding."""
    with precondition():
        if operation == "stacks":
            return run.ids("stacks", run.windows("stacks", count))[:, None]
        slices = read_slices(run, count)
        expect_consecutive(run, slices)
        expect_masks(run, slices)
    return slices.ids


def expect_drawn_as_declared(run: Run, count: int) -> None:
    for operation in run.window_reads:
        ranks = np.searchsorted(run.model.live(), drawn_steps(run, operation, count).max(axis=1))
        expect_chances(run.model, ranks, "the windows are not drawn as declared")
