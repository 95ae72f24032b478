"""What frame stacks and slices must be."""

from dataclasses import replace

import numpy as np

from rlspec_properties.chapters.buffers.comparing.slices import (
    expect_consecutive,
    expect_masks,
    expect_steps,
    read_slices,
)
from rlspec_properties.chapters.buffers.comparing.stacks import expect_next_stacks, expect_stacks
from rlspec_properties.chapters.buffers.comparing.targets import (
    expect_targets,
    read_targets,
    sums_of,
    unless_sums_are_wrong,
)
from rlspec_properties.chapters.buffers.comparing.windows import (
    drawn_steps,
    expect_drawn_as_declared,
    expect_windows,
)
from rlspec_properties.chapters.buffers.driving.driver import BufferDriver
from rlspec_properties.chapters.buffers.driving.numbers import brief
from rlspec_properties.chapters.buffers.inputs import corners
from rlspec_properties.chapters.buffers.inputs.cases import History
from rlspec_properties.chapters.buffers.inputs.corners import (
    FILLS,
    SCHEMAS,
    WRAPPED,
    episodes,
    story,
    summed,
)
from rlspec_properties.chapters.buffers.inputs.steps import Add
from rlspec_properties.chapters.buffers.inputs.strategies import (
    PRIORITIES_OF_ALL,
    WINDOWS,
    followed_by,
    ordinary,
    with_fields,
    with_one_step_episodes,
)
from rlspec_properties.chapters.buffers.model.sums import value
from rlspec_properties.chapters.buffers.protocol import (
    ReturnsAdapter,
    SequenceAdapter,
    SliceAdapter,
    StackAdapter,
)
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.results import Level
from rlspec_properties.core.rule import Inputs, rule
from rlspec_properties.core.verdicts import (
    NotOffered,
    Unsupported,
    Violation,
    after,
    precondition,
    unless_broken,
)

SEAMS = Inputs(
    ordinary(windows=WINDOWS, large=False),
    [
        *FILLS,
        story(6, *episodes(4, 2), Add(6)),
        *(story(6, *episodes(length), Add(2)) for length in (6, 7)),
        story(6, Add(8)),
        corners.UNEVEN,
        replace(SCHEMAS[0], window=4),
        replace(story(40, *episodes(30, 5, 17), Add(11)), window=16),
    ],
    share=0.4,
)
# Episodes of very different lengths, and priorities too.
UNEVEN = Inputs(
    followed_by(
        with_fields(ordinary(windows=WINDOWS, large=False), capacity=24), PRIORITIES_OF_ALL
    ),
    [story(16, *episodes(9, 2, 3), Add(5))],
    share=0.15,
)


def require_own_stacks(subject: BufferDriver) -> None:
    if subject.declared.given_stacks:
        raise NotOffered("is given its stacks, which sequence.compression judges")


@rule("sequence.stack", Level.MUST, SEAMS, StackAdapter)
def stack(subject: BufferDriver, history: History) -> None:
    """A row's stack is the last k frames of its episode, oldest first. Where there are fewer, or
    the buffer no longer holds them, the declared padding comes first. No frame is another
    episode's or another environment's, or from across the write head.

    Source: Mnih et al., arXiv:1312.5602; Gymnasium's `FrameStackObservation`.
    """
    require_own_stacks(subject)
    expect_stacks(subject.play(history), "obs")


@rule("sequence.next-stack", Level.MUST, SEAMS, StackAdapter)
def next_stack(subject: BufferDriver, history: History) -> None:
    """The next stack is the row's own stack, less its oldest frame, with the row's next
    observation at the end. So it is what the agent acted on one step later. Where a library warns
    against drawing rows that need padding, those are for `sequence.padded-next-stack` to judge.

    Source: Mnih et al., arXiv:1312.5602; Gymnasium's `FrameStackObservation`.
    """
    require_own_stacks(subject)
    expect_next_stacks(subject.play(history))


@rule("sequence.padded-next-stack", Level.SHOULD, SEAMS, StackAdapter)
def padded_next_stack(subject: BufferDriver, history: History) -> None:
    """The next stack is right in rows whose stacks need padding, also where the library warns
    against drawing them. It draws them unless it is told not to.

    Source: Tianshou's `sample_avail`, which is off by default.
    """
    require_own_stacks(subject)
    if not subject.declared.warns_of_padding:
        raise NotOffered("promises this, which sequence.next-stack judges")
    with unless_broken(lambda: expect_next_stacks(subject.play(history))):
        expect_next_stacks(subject.play(history), promised=False)


@rule("sequence.compression", Level.MUST, SEAMS, StackAdapter)
def compression(subject: BufferDriver, history: History) -> None:
    """A buffer that is given stacks, and stores each frame once, gives the same stacks back. Only
    the frames of evicted rows may give way to padding, where that is declared.

    Source: cpprb's `next_of` and `stack_compress`; Tianshou's `save_only_last_obs`.
    """
    if not subject.declared.given_stacks:
        raise NotOffered("is given single frames")
    expect_stacks(subject.play(history), "obs", "obs_next")


@rule(
    "sequence.bootstrap",
    Level.MUST,
    Inputs(ordinary(horizons=(2, 3, 5), windows=WINDOWS, large=False), [summed(WRAPPED)], 0.3),
    StackAdapter,
    ReturnsAdapter,
)
def bootstrap(subject: BufferDriver, history: History) -> None:
    """An n-step target bootstraps from the whole next stack of its window's last step.

    Source: Hessel et al., arXiv:1710.02298.
    """

    def of_all_frames(stacks: Array) -> Array:
        if np.shape(stacks)[1:] != (history.window, *history.schema.obs_shape):
            raise NotOffered("hands single frames to value")
        return np.asarray(sum((1 + at) * value(stacks[:, at]) for at in range(history.window)))

    run = subject.play(history)
    model = run.model
    with precondition(), unless_sums_are_wrong(subject, history):
        expect_targets(run)
        ids, targets, *_ = read_targets(run, of_all_frames)
    values = of_all_frames(model.stacks(model.held(range(len(model.ends))))["obs_next"])
    with unless_broken(lambda: expect_next_stacks(subject.play(replace(history, horizon=1)))):
        for each in sums_of(run, values, lambda window: model.promises_next_stack(window.rows[-1])):
            for got in each.miss(targets[ids == each.row])[:1]:
                what = f"the target of row {each.row} bootstraps from the wrong frames"
                wanted = f"the next stack of row {each.window.rows[-1]}"
                raise Violation(what, wanted, f"one that gives {got:.7g}", "wrong bootstrap stack")


@rule("sequence.slice", Level.MUST, SEAMS, SliceAdapter)
def consecutive(subject: BufferDriver, history: History) -> None:
    """A slice has the length that was asked for. Its real steps are consecutive steps of one
    episode of one environment, each with its own fields. It never runs across the write head.

    Source: Hausknecht and Stone, arXiv:1507.06527; TorchRL's `SliceSampler`.
    """
    run = subject.play(history)
    expect_steps(run, read_slices(run))


@rule("sequence.mask", Level.MUST, replace(SEAMS, share=0.2), SliceAdapter)
def mask(subject: BufferDriver, history: History) -> None:
    """A slice is padded only where the buffer holds no earlier step of its episode. The padding is
    on the declared side, and the mask is false there and nowhere else.

    Source: Chen et al., arXiv:2106.01345; d3rlpy's `BasicTrajectorySlicer`.
    """
    run = subject.play(history)
    with precondition():
        slices = read_slices(run)
        expect_consecutive(run, slices)
    expect_masks(run, slices)


@rule(
    "sequence.short-episodes",
    Level.MUST,
    Inputs(with_one_step_episodes(windows=WINDOWS), [corners.ONE_STEP_EPISODES], share=0.1),
    SequenceAdapter,
)
def short_episodes(subject: BufferDriver, history: History) -> None:
    """An episode of a single step joins no other episode's stack or slice.

    Source: Gymnasium's step API.
    """
    run = subject.play(history := history.without_reads())
    if not any(end and run.model.previous(row) is None for row, end in enumerate(run.model.ends)):
        raise Unsupported("no episode has a single step")

    def without_them() -> None:
        """Each is made longer, and then each runs on, which leaves all rows in their slots."""
        running_on = history.with_runs(lambda add: Add() if add.count == 1 else add)
        for other in (history.with_episodes_of(2), running_on):
            expect_windows(subject, subject.play(subject.fit_history(other)))

    with unless_broken(without_them), after("an episode of one step", "one-step episodes"):
        expect_windows(subject, run)


@rule(
    "sequence.one-step",
    Level.SHOULD,
    Inputs(ordinary(windows=(1,), large=False), [replace(WRAPPED, window=1)], share=0.06),
    SequenceAdapter,
)
def one_step(subject: BufferDriver, history: History) -> None:
    """A stack of one frame, or a slice of one step, is the row itself.

    Source: this specification. A sweep over the window's length usually starts there.
    """
    history = history.without_reads()  # or a read that raises would be a broken precondition
    wider = subject.fit_history(replace(history, window=2))
    with unless_broken(lambda: expect_windows(subject, subject.play(wider))):
        expect_windows(subject, subject.start(history).play(*history.steps))


@rule("sequence.frequencies", Level.MUST, UNEVEN, SequenceAdapter)
def frequencies(subject: BufferDriver, history: History) -> None:
    """Stacks and slices are drawn as declared: every last step alike or by its priority, or every
    episode alike and then every full window in it. Those that would need padding are drawn or
    dropped, as declared.

    Source: TorchRL's `SliceSampler`; d3rlpy's `sample_trajectory`; Tianshou's `sample_avail`.
    """
    expect_drawn_as_declared(subject.play(history), 2000)


@rule("sequence.reach", Level.SHOULD, replace(UNEVEN, share=0.08), SequenceAdapter)
def reach(subject: BufferDriver, history: History) -> None:
    """Every step can be drawn: as the row of a stack, or as a step of a slice. Only what a buffer
    is documented to drop as too short is left out.

    Source: this specification. An agent never learns to act in a state that is never drawn.
    """
    run = subject.play(history)
    model, count = run.model, run.enough_draws()
    for operation in run.window_reads:
        wanted = set(model.live())
        if model.declared.drops_short:
            ends = set(model.drawable())
            wanted = {row for episode in model.episodes() if ends & {*episode} for row in episode}
            # To drop short stacks is then to drop their rows, which is all that it declares.
            wanted = (
                ends if operation == "stacks" and model.declared.drawn != "by episode" else wanted
            )
        if unreached := wanted.difference(drawn_steps(run, operation, count).flat):
            what, kind = f"{brief(sorted(unreached))} cannot be drawn", "steps that are never drawn"
            raise Violation(what, f"each at least once in {count} draws", "never", kind)
