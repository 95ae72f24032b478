"""What a buffer must be once it has been saved and loaded."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hypothesis.strategies import SearchStrategy

from rlspec_properties.chapters.buffers.comparing.behaviour import draws as next_draws
from rlspec_properties.chapters.buffers.comparing.twins import LOADED, RESUMED, Trial, trial_of
from rlspec_properties.chapters.buffers.comparing.weights import expect_frequencies
from rlspec_properties.chapters.buffers.driving.driver import BufferDriver
from rlspec_properties.chapters.buffers.driving.run import Run
from rlspec_properties.chapters.buffers.inputs import corners
from rlspec_properties.chapters.buffers.inputs.cases import Checkpoint, History
from rlspec_properties.chapters.buffers.inputs.corners import AT_REST, UNDER_WAY, WRAPPED
from rlspec_properties.chapters.buffers.inputs.schema import Schema
from rlspec_properties.chapters.buffers.inputs.steps import Add, Reset, Save, Step
from rlspec_properties.chapters.buffers.inputs.strategies import MOST_WAYS, checkpoints
from rlspec_properties.chapters.buffers.protocol import SavingAdapter
from rlspec_properties.core.results import Level
from rlspec_properties.core.rows import flatten, is_tensor
from rlspec_properties.core.rule import Inputs, rule
from rlspec_properties.core.verdicts import (
    AdapterError,
    NotOffered,
    Raised,
    Unsupported,
    Violation,
    after,
    expect,
    precondition,
    unless_broken,
)

CHECKPOINTS = checkpoints()
UNLIKE = ("larger", "smaller", "envs", "alpha")
EMPTY = corners.saved(5, Save(), Add(4, "terminated"), Add(3))
DOUBLES = replace(AT_REST, schema=Schema("float64", wide=True))
PIXELS = replace(WRAPPED, schema=Schema("uint8", (3, 4, 4), 2, wide=True, extra=True))


def each_way(*stories: History, **fields: Any) -> list[Checkpoint]:
    return [Checkpoint(each, way, **fields) for each in stories for way in range(MOST_WAYS)]


def beyond_the_twin(
    sweep: Sequence[Checkpoint],
    strategy: SearchStrategy[Checkpoint] = CHECKPOINTS,
    share: float = 0,
) -> Inputs[Checkpoint]:
    """The inputs of a rule that builds on `saved.twin` and `saved.resume`. Each try saves often."""
    return Inputs(strategy, sweep, share, costly=True)


@rule(
    "saved.twin",
    Level.MUST,
    Inputs(CHECKPOINTS, each_way(DOUBLES, UNDER_WAY, PIXELS), 0.16),
    SavingAdapter,
)
def twin(subject: BufferDriver, case: Checkpoint) -> None:
    """A loaded twin gives what the original gives: its rows, their order and dtypes, n-step
    targets, stacks, slices, weights, frequencies and counters. A way of saving that promises the
    rows alone is held to the rows, and to what is built from them.

    Source: Tianshou's `save_hdf5`; TorchRL's `dumps`, and its PR 4030.
    """
    with trial_of(subject, case) as trial:
        loaded = trial.twin()
        trial.expect_alike(loaded, LOADED)
        if not trial.rows_only:
            _expect_frequencies(trial, loaded)


@rule(
    "saved.resume",
    Level.MUST,
    Inputs(
        CHECKPOINTS,
        each_way(AT_REST, UNDER_WAY, corners.OVER_ENDINGS, corners.MANY_EPISODES),
        0.14,
    ),
    SavingAdapter,
)
def resume(subject: BufferDriver, case: Checkpoint) -> None:
    """The twin goes on as the original does. After the same further writes and updates, it has
    evicted the same rows, continued the same episodes and given new rows the same priority. Where
    the rows alone are promised, this binds a save between episodes, before the first eviction.
    Whether rows that wait for their n-step window are kept is for `saved.whole` to say.

    Source: this specification. Every long run is stopped and resumed.
    """
    with trial_of(subject, case) as trial:
        if not (trial.later and trial.can_go_on()):
            raise Unsupported("no later step is promised to go as in the original")
        with precondition():
            loaded = trial.twin()
            trial.expect_alike(loaded, LOADED)
        trial.expect_alike(loaded, RESUMED, later=True)


@rule(
    "saved.replaces",
    Level.MUST,
    beyond_the_twin(
        [*each_way(AT_REST, corners.WRAPPED_AT_REST, used=11), *each_way(UNDER_WAY, used=2)],
        checkpoints(used=(2, 3, 5, 14)),
        share=0.08,
    ),
    SavingAdapter,
)
def replaces(subject: BufferDriver, case: Checkpoint) -> None:
    """A load into a used buffer leaves nothing of it: no row, write head, waiting step, priority or
    cached episode. A load that is documented to append keeps that buffer's rows, as the older ones.

    Source: torch's `load_state_dict`; cpprb's `load_transitions`.
    """
    with trial_of(subject, case) as trial, unless_broken(lambda: _expect_sound(subject, case)):
        if trial.way in subject.declared.appends:
            _expect_appended(trial)
        else:
            loaded = trial.load_into(trial.save(), trial.used_target())
            _expect_alike_throughout(trial, loaded, "a used buffer differs when loaded")


@rule("saved.original", Level.MUST, beyond_the_twin(each_way(UNDER_WAY)), SavingAdapter)
def original(subject: BufferDriver, case: Checkpoint) -> None:
    """Saving leaves the original as it was, and so does all that is done to a twin. The original
    goes on as a buffer that was never saved.

    Source: this specification. A run goes on after each checkpoint.
    """
    topic = "the original changes when saved"
    with trial_of(subject, case) as trial:
        with precondition():
            loaded = trial.twin()
        _use(loaded, (*trial.later, *trial.later))
        control, trial.unpromised = trial.unsaved(), ()
        trial.expect_alike(trial.original, topic, control)
        trial.expect_alike(trial.original, topic, control, later=True)


@rule("saved.again", Level.MUST, beyond_the_twin(each_way(AT_REST)), SavingAdapter)
def again(subject: BufferDriver, case: Checkpoint) -> None:
    """A twin that has gone on can be saved in its turn, over the earlier save. What is loaded from
    that is the twin as it was then.

    Source: this specification. A long run is resumed more than once.
    """
    before, later = case.split()
    straight = replace(case, history=replace(case.history, steps=(*before, *later)))

    def each_save_alone() -> None:
        _expect_sound(subject, case)
        _expect_sound(subject, straight)

    with trial_of(subject, case) as trial, unless_broken(each_save_alone):
        if not trial.can_go_on():
            raise Unsupported("no later step is promised to go as in the original")
        loaded = trial.twin()
        with trial.named(f"{RESUMED} by {trial.way}"):
            loaded.play(*later)
        second = trial.load(trial.save(loaded), like=loaded)
        trial.expect_alike(second, "a later save differs when loaded", loaded)


@rule("saved.whole", Level.SHOULD, beyond_the_twin(each_way(AT_REST, UNDER_WAY)), SavingAdapter)
def whole(subject: BufferDriver, case: Checkpoint) -> None:
    """A way of saving that promises the rows alone also keeps the write head, the priorities and
    the episode under way, so that a resumed run is the run that was stopped. Any way keeps the rows
    that wait for their n-step window.

    Source: this specification.
    """
    declared = subject.declared
    if not (declared.rows_only or declared.held_back(case.history.horizon)):
        raise NotOffered("promises all of this, which saved.twin and saved.resume judge")
    with trial_of(subject, case) as trial, unless_broken(lambda: _expect_sound(subject, case)):
        if not (trial.rows_only or trial.original.model.waiting()):
            raise Unsupported("this way promises it")
        trial.unpromised = ()
        loaded, topic = trial.twin(), "only the rows are kept"
        trial.expect_alike(loaded, topic)
        trial.expect_alike(loaded, topic, later=True)


@rule(
    "saved.empty",
    Level.SHOULD,
    beyond_the_twin(each_way(EMPTY), checkpoints(empty=True)),
    SavingAdapter,
)
def empty(subject: BufferDriver, case: Checkpoint) -> None:
    """A buffer with no rows can be saved and loaded, and its twin then fills as it does.

    Source: this specification. The first checkpoint may come before the first step.
    """
    with trial_of(subject, case, empty=True) as trial:
        with_rows = Checkpoint(subject.fit_history(AT_REST), case.way)
        with unless_broken(lambda: _expect_sound(subject, with_rows)):
            _expect_alike_throughout(trial, trial.twin(), "an empty buffer differs when loaded")


@rule("saved.generator", Level.SHOULD, beyond_the_twin(each_way(AT_REST)), SavingAdapter)
def generator(subject: BufferDriver, case: Checkpoint) -> None:
    """A buffer with a generator of its own resumes it. The twin makes the draws that the original
    makes next, whatever seed it was built with.

    Source: Tianshou's `random_seed`; TorchRL's `generator`.
    """
    if subject.declared.seeding != "own":
        raise NotOffered("has no generator of its own")
    with trial_of(subject, case) as trial, unless_broken(lambda: _expect_sound(subject, case)):
        with precondition():
            control, stranger = trial.unsaved(), trial.target().play(*trial.before)
            first = next_draws(trial.original)
            if next_draws(control) != first or next_draws(stranger) == first:
                raise Unsupported("its seed does not decide its draws")
        loaded = trial.twin()
        with precondition():
            wanted = next_draws(trial.original)
        with trial.named(f"the generator is not resumed by {trial.way}"):
            expect("the twin draws other rows", wanted, next_draws(loaded), "draws")


@rule("saved.twice", Level.SHOULD, beyond_the_twin(each_way(UNDER_WAY)), SavingAdapter)
def twice(subject: BufferDriver, case: Checkpoint) -> None:
    """What was saved stays as it was. It loads a second time, after the original and the first
    twin have both gone on.

    Source: this specification. A run may be rolled back to one checkpoint several times.
    """
    with (
        trial_of(subject, case) as trial,
        trial_of(subject, case) as control,
        unless_broken(lambda: _expect_sound(subject, case)),
    ):
        saved, then = trial.save(), control.original
        control.save()  # whether that changes it is for `saved.original` to say
        _use(trial.load(saved), trial.later)
        with precondition():
            trial.original.play(*trial.later)
        trial.expect_alike(trial.load(saved, like=then), "a second load differs", then)


@rule(
    "saved.settings",
    Level.SHOULD,
    beyond_the_twin(
        [case for unlike in UNLIKE for case in each_way(UNDER_WAY, unlike=unlike)],
        checkpoints(unlike=UNLIKE),
        share=0.08,
    ),
    SavingAdapter,
)
def settings(subject: BufferDriver, case: Checkpoint) -> None:
    """A load into a buffer of another capacity, number of environments or α is refused, or else
    gives the twin the saved settings.

    Source: torch's `load_state_dict`, which refuses a tensor of another shape.
    """
    history = case.history
    changes: dict[str, dict[str, float]] = {
        "larger": {"capacity": 2 * history.capacity},
        "smaller": {"capacity": max(history.capacity // 2, history.horizon)},
        "envs": {"envs": (history.envs or 0) + 1},
        "alpha": {"alpha": history.alpha / 2},
    }
    with trial_of(subject, case) as trial, unless_broken(lambda: _expect_sound(subject, case)):
        if trial.rows_only:
            raise Unsupported("rows have no settings")
        saved, target = trial.save(), trial.target(**changes[str(case.unlike)])
        try:
            loaded = trial.load_into(saved, target)
        except Raised:
            return
        # What goes wrong then may depend on memory that was never written, so all is one kind.
        with after("a load that was not refused", f"other settings are taken by {trial.way}"):
            _expect_alike_throughout(trial, loaded, "")


@rule("saved.device", Level.MUST, beyond_the_twin(each_way(AT_REST)), SavingAdapter)
def device(subject: BufferDriver, case: Checkpoint) -> None:
    """A buffer that gives tensors on its own device still does so after it has loaded what was
    saved on another, or else it refuses the load.

    Source: Stable-Baselines3 PR 1662.
    """
    if subject.device == "cpu":
        raise NotOffered("needs a second device: pass --device cuda or --device sim")

    def devices(run: Run) -> list[str]:
        if not run.reads:
            raise NotOffered("offers no sample")
        leaves = flatten(run.read("sample", 1, as_given=True)).values()
        return sorted({leaf.device.type for leaf in leaves if is_tensor(leaf)})

    host = subject.on_cpu()
    for saver, loader in ((subject, host), (host, subject)):
        with trial_of(saver, case) as there, trial_of(loader, case) as here:
            with precondition():
                wanted, saved = devices(here.original), there.save()
                if wanted == devices(there.original):
                    raise NotOffered("gives no tensors on a device of its own")
            try:
                loaded = here.load_into(saved, here.target())
            except Raised:
                continue
            what = f"saved on {saver.device} and loaded on {loader.device}, it samples elsewhere"
            with after("the load", f"it keeps the saved device by {here.way}"):
                expect(what, wanted, devices(loaded))


def _use(loaded: Run, steps: Sequence[Step]) -> None:
    """How the twin takes these steps is for `saved.resume` to judge."""
    with suppress(AdapterError, Violation, Unsupported):
        loaded.play(*steps)


def _expect_alike_throughout(trial: Trial, loaded: Run, topic: str) -> None:
    trial.expect_alike(loaded, topic)
    if trial.can_go_on():
        trial.expect_alike(loaded, topic, later=True)


def _expect_sound(subject: BufferDriver, case: Checkpoint) -> None:
    """All that `saved.twin` and `saved.resume` ask of this history."""
    with trial_of(subject, case) as trial:
        loaded = trial.twin()
        trial.expect_alike(loaded, LOADED)
        if trial.can_go_on():
            trial.expect_alike(loaded, RESUMED, later=True)


def _expect_frequencies(trial: Trial, loaded: Run) -> None:
    """Weights may come back while the sums from which rows are drawn do not."""
    if loaded.model.priorities:
        try:
            expect_frequencies(trial.original, 4096, 1)
        except Violation:
            return  # the `priority` rules say so
        with trial.named(f"{LOADED} by {trial.way}"), after("the load", "frequencies"):
            expect_frequencies(loaded, 1024, 1)


def _expect_appended(trial: Trial) -> None:
    """The same rows are written to one buffer that is saved, and after the target's to another."""
    if Reset() in trial.before or trial.subject.fills_once or not trial.is_at_rest():
        raise Unsupported("it is not said in which order such rows are appended")
    control, source = trial.used_target(), trial.target()
    source.model = control.model.copy()
    source.model.reset()
    with precondition():
        control.play(*trial.before)
        source.play(*trial.before)
    loaded = trial.load(trial.save(source), trial.used_target(), like=control)
    trial.expect_alike(loaded, "rows are not appended", control)
