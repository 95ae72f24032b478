"""All that can be read of a buffer of any kind, and how two such readings differ.

A twin is compared with its original, not with the model. So a buffer that is wrong before it is
saved is still judged here, and on its saving alone.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rlspec_properties.chapters.buffer.playing import Played
from rlspec_properties.chapters.buffer.reading import PlayedBuffer
from rlspec_properties.chapters.priority.model import TOLERANCE
from rlspec_properties.chapters.priority.playing import PlayedPriority
from rlspec_properties.chapters.returns.driver import PlayedReturns, value
from rlspec_properties.chapters.sequence.playing import PlayedWindows
from rlspec_properties.core.arrays import Array, show
from rlspec_properties.core.casting import exactly_equal
from rlspec_properties.core.chance import draws_to_see_all
from rlspec_properties.core.rows import flatten, on_host, select
from rlspec_properties.core.verdicts import Violation

COMPUTED = ("weight", "target")  # a load may sum these in another order
BEYOND_ROWS = ("order", "weights", "frequencies", "counters", "draws")
ASPECTS = ("rows", *BEYOND_ROWS)


@dataclass(frozen=True)
class Reading:
    """What one read gave. `names` has the number of each row, or those of a slice's steps."""

    names: list[Any]
    leaves: dict[str, Array]
    drawn: bool

    @classmethod
    def of(cls, leaves: dict[str, Array], drawn: bool, axes: int = 1) -> "Reading":
        act = leaves["act"]
        first = act.reshape(*act.shape[:axes], math.prod(act.shape[axes:]))[..., 0].astype(
            np.float64
        )
        numbers = np.nan_to_num(first, nan=-1).clip(-1, 2**53).astype(np.int64).tolist()
        return cls(numbers if axes == 1 else [*map(tuple, numbers)], select(leaves, ...), drawn)

    def held(self) -> list[Any]:
        return sorted(set(self.names) if self.drawn else self.names)


@dataclass(frozen=True)
class Behaviour:
    """Both go by aspect, which is a part of a failure's kind, and then by read."""

    facts: dict[tuple[str, str], object]
    readings: dict[tuple[str, str], Reading]


Difference: TypeAlias = tuple[str, str, object, object]  # aspect, what, expected, actual


def can_be_read(run: Played[Any]) -> bool:
    is_n_step = isinstance(run, PlayedReturns)
    return bool(run.ring.live(run.buffer.held_back(run.history.horizon) if is_n_step else 0))


def observe(run: Played[Any]) -> Behaviour:
    call = run.driver.call
    facts: dict[tuple[str, str], object] = {
        ("counters", name): count for name, count in call(run.buffer.counters).items()
    }
    if isinstance(run, PlayedBuffer):
        facts["rows", "len"] = call(run.buffer.__len__)
    readings = dict(_readings(run)) if can_be_read(run) else {}
    if ordered := readings.get(("rows", "ordered")):
        facts["order", "ordered"] = ordered.names
    return Behaviour(facts, readings)


def _readings(run: Played[Any]) -> Iterator[tuple[tuple[str, str], Reading]]:
    if isinstance(run, PlayedBuffer):
        yield from _rows(run)
    if isinstance(run, PlayedReturns):
        draws = draws_to_see_all(len(run.ring.live()))
        answer = map(on_host, run.driver.call(run.buffer.targets, value, draws))
        leaves = dict(zip(("act", "target", "obs"), answer, strict=False))
        yield ("rows", "targets"), Reading.of(leaves, drawn=True)
    if isinstance(run, PlayedWindows) and (draws := run.enough_draws_of_windows()):
        leaves = select(run.draw(draws), ...)
        if "mask" in leaves:  # nothing is promised of padding
            padding = ~leaves.pop("mask").astype(bool)
            for leaf in leaves.values():
                leaf[padding] = 0
            leaves["act"] = leaves["act"].astype(np.float64)
            leaves["act"][padding] = -1
        axes = 2 if run.operation == "slices" else 1
        yield ("rows", run.operation), Reading.of(leaves, True, axes)


def _rows(run: PlayedBuffer) -> Iterator[tuple[tuple[str, str], Reading]]:
    written = flatten(run.upcoming([None])).keys()
    for operation in run.reads:
        if operation != "shuffled":
            leaves = flatten(run.read(operation))
            own = {path: leaf for path, leaf in leaves.items() if path in written}
            yield ("rows", operation), Reading.of(own, drawn=operation == "sample")
    # Weights over a batch are comparable only if one batch shows every row.
    if isinstance(run, PlayedPriority) and (
        run.buffer.weights_over == "buffer" or run.at_most(len(leaves["act"])) == len(leaves["act"])
    ):
        yield ("weights", "sample"), Reading.of({k: leaves[k] for k in ("act", "weight")}, True)


def draws(run: Played[Any]) -> list[float]:
    """The rows of the next few draws."""
    if isinstance(run, PlayedWindows):
        acts = [run.draw(8)["act"] for _ in range(3)]
    elif isinstance(run, PlayedBuffer):
        acts = [run.read("sample", run.at_most(8))["act"].copy() for _ in range(3)]
    else:
        acts = [on_host(run.driver.call(run.buffer.targets, value, 8)[0]).copy() for _ in range(3)]
    return [row for act in acts for row in act.reshape(len(act), -1)[:, 0].tolist()]


def expect_same(original: Behaviour, twin: Behaviour, aspects: Collection[str]) -> None:
    """The kind of a failure is the first aspect that differs, as later ones follow from that."""
    found = [each for each in _differences(original, twin) if each[0] in aspects]
    if found:
        aspect, what, expected, actual = min(found, key=lambda each: ASPECTS.index(each[0]))
        raise Violation(what, expected, actual, aspect)


def _differences(original: Behaviour, twin: Behaviour) -> Iterator[Difference]:
    for (aspect, read), reading in original.readings.items():
        if (other := twin.readings.get((aspect, read))) is None:
            continue
        if reading.held() != other.held():
            what = f"{read} gives other {'slices' if read == 'slices' else 'rows'}"
            yield aspect, what, reading.held(), other.held()
        else:
            yield from ((aspect, *each) for each in _other_fields(read, reading, other))
    for (aspect, name), fact in original.facts.items():
        if twin.facts.get((aspect, name)) != fact:
            yield aspect, f"{name} gives another answer", fact, twin.facts.get((aspect, name))


def _other_fields(read: str, original: Reading, twin: Reading) -> Iterator[tuple[str, str, str]]:
    place = {name: at for at, name in enumerate(original.names)}
    own, matched = (
        np.array([place[name] for name in each.names], int) for each in (original, twin)
    )
    for path, leaf in original.leaves.items():
        other = twin.leaves.get(path)
        if other is None or (leaf.dtype, leaf.shape[1:]) != (other.dtype, other.shape[1:]):
            yield f"{read} gives {path} in another form", _form(leaf), _form(other)
            continue
        # Where the original does not agree with itself, nothing can be asked of the twin.
        steady = ~np.isin(matched, own[~_same(path, leaf[own], leaf)])
        for at in np.flatnonzero(steady & ~_same(path, leaf[matched], other))[:1]:
            what = f"{read} gives row {twin.names[at]} another {path}"
            yield what, show(leaf[matched[at]]), show(other[at])


def _same(path: str, wanted: Array, actual: Array) -> Array:
    same = exactly_equal(wanted, actual)
    if path in COMPUTED:
        same |= np.isclose(actual, wanted, rtol=TOLERANCE, atol=0)
    return np.asarray(same.all(axis=tuple(range(1, same.ndim))))


def _form(leaf: Array | None) -> str:
    return "nothing" if leaf is None else f"{leaf.dtype} of shape {leaf.shape[1:]}"
