"""What a loader must do with a file in which every row can be told apart."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

from rlspec_properties.chapters.dataset.cases import DatasetFile
from rlspec_properties.chapters.dataset.driver import Loaders
from rlspec_properties.chapters.dataset.inputs import (
    FILES,
    PLAIN,
    WITH_BOTH_FLAGS,
    WITH_GAPS,
    WITH_MANY_EPISODES,
    WITH_OTHER_FLAGS,
    WITH_UNEVEN_COLUMNS,
)
from rlspec_properties.chapters.dataset.loaded import LoadedRows, as_text
from rlspec_properties.chapters.dataset.model import Row
from rlspec_properties.core.results import Level
from rlspec_properties.core.rule import rule
from rlspec_properties.core.verdicts import (
    NotOffered,
    Raised,
    Unsupported,
    Violation,
    after,
    expect,
    for_each,
    precondition,
    separately,
)

T = TypeVar("T")


@rule("dataset.values", Level.MUST, FILES)
def values(subject: Loaders, case: DatasetFile) -> None:
    """A file loads, and every observation, action and reward that comes back is one of the file's.

    Source: TorchRL 0.15's Minari loader returns zeros.
    """
    loaded = subject.load(case)
    _require_rows(loaded.steps)
    for_each(loaded.expect_known, ("obs", "rew"))


@rule("dataset.alignment", Level.MUST, FILES)
def alignment(subject: Loaders, case: DatasetFile) -> None:
    """An action comes back with the observation, the reward and the flags of its own row.

    Source: JAX-CORL's TD3+BC moves terminals; d3rlpy's `get_minari` shifts observations.
    """
    loaded = _identified(subject, case)
    with precondition():
        for_each(loaded.expect_known, ("obs", "rew"))
    with separately() as part:
        for key in ("obs", "rew"):
            with part:
                loaded.expect_values_in_place(key)
        for step, flag in loaded.flags("terminated"):
            with part:
                if not loaded.ends_by_time(step):
                    what = f"row {step.number} has the wrong terminated"
                    expect(what, step.terminated, flag, "slip: terminated")
        for step, flag in loaded.flags("truncated") if "truncated" in loaded.rows else ():
            if not step.ending and step.number + 1 in (each.number for each in loaded.steps):
                what = f"row {step.number} is truncated, though its episode goes on"
                expect(what, False, flag, "slip: truncated")


@rule("dataset.pairs", Level.MUST, FILES)
def pairs(subject: Loaders, case: DatasetFile) -> None:
    """A row that bootstraps has its own next observation: never the next episode's first, and never
    a blank. If the file lacks it, the row is left out. A loader that documents another value at
    the end of an episode declares `lacks_obs_next`.

    Source: D4RL's `qlearning_dataset`; TorchRL's D4RL loader.
    """
    loaded = _identified(subject, case)
    with precondition():
        loaded.expect_known("obs")
        rows = list(zip(loaded.flags("terminated"), loaded.numbers("obs_next"), strict=True))
    with separately() as part:
        for place, ((step, terminated), number) in enumerate(rows):
            excused = step.ending and "truncated" in subject.adapter.lacks_obs_next
            if not (step.terminated or terminated or excused or number == step.number + 1):
                known = case.has_final_observations or not step.ending
                source = "a value not in the file" if number is None else "another row"
                with part:
                    raise Violation(
                        f"row {step.number} bootstraps from the wrong next observation",
                        f"that of {step.number + 1}" if known else "the row left out",
                        f"that of {number}" if number else as_text(loaded.rows["obs_next"][place]),
                        f"pair: {source}, {'at an end' if step.ending else 'within an episode'}",
                    )


@rule("dataset.gaps", Level.SHOULD, WITH_GAPS)
def gaps(subject: Loaders, case: DatasetFile) -> None:
    """A loader that gives truncated rows takes next observations from the file's own column. So a
    row keeps its own even where the following row does not continue it, and no flag says so.

    Source: this specification. Transitions may be filtered or shuffled before they are saved.
    """
    if not case.next_observations or "truncated" in subject.adapter.drops:
        raise NotOffered("it pairs each row with the following one")
    loaded = _identified(subject, case)
    with precondition():
        loaded.expect_known("obs")
    for step, number in zip(loaded.steps, loaded.numbers("obs_next"), strict=True):
        if step.ending == "unflagged" and step != loaded.written[-1]:  # which no gap follows
            what = f"row {step.number} comes with the next observation of another"
            expect(what, step.number + 1, number, "next_observations is passed over")


@rule("dataset.windows", Level.MUST, FILES)
def windows(subject: Loaders, case: DatasetFile) -> None:
    """Where the following row is not the next step of the same episode, a flag stops n-step
    windows. If a truncated row is left out, the row before it takes the flag.

    Source: Tianshou's example `load_buffer_d4rl`, which its TD3+BC runs with n = 3.
    """
    _require_order(subject)
    loaded = _identified(subject, case)
    if "truncated" not in loaded.rows:
        raise NotOffered("it returns single transitions, with no truncated")
    with precondition():
        stops = {
            step for key in ("terminated", "truncated") for step, on in loaded.flags(key) if on
        }
    for step, following in pairwise(loaded.steps):
        if following.number != step.number + 1 and step not in stops:
            what = f"a window runs from row {step.number} on into row {following.number}"
            raise Violation(what, "terminated or truncated", "neither", "window runs on")


@rule("dataset.time-limit", Level.MUST, FILES)
def time_limit(subject: Loaders, case: DatasetFile) -> None:
    """An episode that was cut short, by a time limit or by the end of the file, does not come back
    as terminated.

    Source: Pardo et al., arXiv:1712.00378.
    """
    loaded = _identified(subject, case)
    with precondition():
        cut = [(step, on) for step, on in loaded.flags("terminated") if loaded.ends_by_time(step)]
    with separately() as part:
        for step, terminated in _require_rows(cut):
            cause = "the end of the file" if step.in_tail else "a time limit"
            with part:
                what = f"row {step.number} is terminated, though {cause} ended its episode"
                expect(what, False, terminated, f"false termination: {cause}")


@rule("dataset.complete", Level.MUST, FILES)
def complete(subject: Loaders, case: DatasetFile) -> None:
    """Every row comes back once, but for those that the adapter declares in `drops`, and those that
    would bootstrap from a next observation that the file lacks.

    Source: d3rlpy's `MDPDataset` drops an unflagged tail.
    """
    with precondition():
        loaded = subject.load(case)
        counts = Counter(loaded.steps)
    with separately() as part:
        for step in loaded.written:
            sorts = {
                "last": step is loaded.written[-1],
                "truncated": step.truncated or step.ending == "unflagged",
                "tail": step.in_tail,
            }
            unusable = step.ending and not step.terminated and not case.has_final_observations
            with part:
                if counts[step] > 1:
                    raise Violation(f"row {step.number} is repeated", 1, counts[step], "repeated")
                if not (counts[step] or unusable or any(map(sorts.get, subject.adapter.drops))):
                    raise _lost(step, loaded, list(filter(sorts.get, sorts)))


@rule("dataset.order", Level.MUST, WITH_MANY_EPISODES)
def order(subject: Loaders, case: DatasetFile) -> None:
    """Rows keep the order of the file, also past ten episodes, where "10" sorts before "2".

    Source: Minari names its groups episode_0, episode_1, and so on.
    """
    _require_order(subject)
    for step, following in pairwise(_identified(subject, case).steps):
        if following.number < step.number:
            what = f"row {step.number} comes before row {following.number}"
            violation = Violation(what, "the order of the file", "another", "out of order")
            raise violation.remark("If it shuffles by design, declare shuffles = True.")


@rule("dataset.flag-types", Level.SHOULD, WITH_OTHER_FLAGS)
def flag_types(subject: Loaders, case: DatasetFile) -> None:
    """Flags load also as floats, and flags and rewards also with the shape (N, 1).

    Source: files in D4RL's layout come in all these forms.
    """
    if case.flags == "bool":
        raise Unsupported("its format fixes the type of the flags")
    _identified(subject, replace(case, flags="bool"))
    with after(f"saving the flags as {case.flags}s", f"refused: {case.flags} flags"):
        subject.insist(case)


@rule("dataset.both-flags", Level.SHOULD, WITH_BOTH_FLAGS)
def both_flags(subject: Loaders, case: DatasetFile) -> None:
    """A row that is both terminated and truncated loads.

    Source: Gymnasium's `TimeLimit` sets both when an episode terminates on its last step.
    """
    _identified(subject, replace(case, episodes=PLAIN.episodes))
    with after("setting both flags in one row", "refused: both flags"):
        subject.insist(case)


@rule("dataset.unequal-columns", Level.SHOULD, WITH_UNEVEN_COLUMNS)
def unequal_columns(subject: Loaders, case: DatasetFile) -> None:
    """A file whose columns differ in length is refused.

    Source: d3rlpy's `MDPDataset` takes 99 observations for 6 actions.
    """
    _identified(subject, replace(case, uneven=None))
    try:
        subject.answer(case)
    except Raised:
        return
    raise Violation("columns of unequal length were accepted", "an error", "none", "accepted")


def _identified(subject: Loaders, case: DatasetFile) -> LoadedRows:
    with precondition():
        loaded = subject.load(case)
        _require_rows(loaded.steps)
    return loaded


def _require_rows(rows: list[T]) -> list[T]:
    if not rows:
        raise Unsupported("no such row came back")
    return rows


def _require_order(subject: Loaders) -> None:
    if subject.adapter.shuffles:
        raise NotOffered("it shuffles its rows")


def _lost(step: Row, loaded: LoadedRows, sorts: list[str]) -> Violation:
    returned = f"only {[each.number for each in loaded.steps]}"
    sort = sorts[0] if sorts else "terminated" if step.terminated else "within an episode"
    violation = Violation(f"row {step.number} is lost", "every row", returned, f"lost: {sort}")
    advice = f"If that is by design, add {' or '.join(map(repr, sorts))} to the adapter's drops."
    return violation.remark(advice) if sorts else violation
