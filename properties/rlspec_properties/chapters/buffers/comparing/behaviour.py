"""All that can be read of a buffer of any kind, and how two such readings differ.

A twin is compared with its original, not with the model. So a buffer that is wrong before it is
saved is still judged here, and on its saving alone.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from rlspec_properties.chapters.buffers.driving.numbers import numbers_in
from rlspec_properties.chapters.buffers.driving.run import Run
from rlspec_properties.chapters.buffers.model.priorities import TOLERANCE
from rlspec_properties.core.arrays import Array, show
from rlspec_properties.core.casting import exactly_equal
from rlspec_properties.core.rows import flatten, select
from rlspec_properties.core.verdicts import Violation

COMPUTED = ("weight", "target")  # a load may sum these in another order
BEYOND_ROWS = ("order", "weights", "frequencies", "counters", "draws")
ASPECTS = ("rows", *BEYOND_ROWS)


@dataclass(frozen=True)
class ReadRows:
    """What one read gave. `names` has the number of each row, or one for each slice's steps."""

    names: list[Any]
    leaves: dict[str, Array]
    drawn: bool

    @classmethod
    def of(cls, leaves: dict[str, Array], drawn: bool, axes: int = 1) -> "ReadRows":
        act = leaves["act"]
        first = act.reshape(len(act), math.prod(act.shape[1:axes]), math.prod(act.shape[axes:]))
        steps = np.fmin(np.fmax(first[..., 0], -1.0), 2.0**53).astype(np.int64)  # NaN too is -1
        names = [*map(tuple, steps.tolist())] if axes > 1 else steps[:, 0].tolist()
        return cls(names, select(leaves, ...), drawn)

    def held(self) -> list[Any]:
        return sorted(set(self.names) if self.drawn else self.names)


@dataclass(frozen=True)
class Behaviour:
    """Both go by aspect, which is a part of a failure's kind, and then by read."""

    facts: dict[tuple[str, str], object]
    readings: dict[tuple[str, str], ReadRows]


Difference: TypeAlias = tuple[str, str, object, object]  # aspect, what, expected, actual


def observe(run: Run) -> Behaviour:
    call = run.driver.call
    counters = call(run.buffer.counters) if run.driver.offers("counters") else {}
    facts: dict[tuple[str, str], object] = {
        ("counters", name): count for name, count in counters.items()
    }
    if run.reads:
        facts["rows", "len"] = call(run.buffer.__len__)
    readings = dict(_readings(run)) if run.model.drawable() else {}
    if ordered := readings.get(("rows", "ordered")):
        facts["order", "ordered"] = ordered.names
    return Behaviour(facts, readings)


def _readings(run: Run) -> Iterator[tuple[tuple[str, str], ReadRows]]:
    for operation in (each for each in run.reads if each != "shuffled"):
        leaves = flatten(run.read(operation))
        own = {path: leaf for path, leaf in leaves.items() if path in run.shapes}
        yield ("rows", operation), ReadRows.of(own, drawn=operation == "sample")
        # Weights over a batch are comparable only if one batch shows every row.
        size = len(own["act"])
        comparable = run.declared.weights_over == "buffer" or run.sample_size(size) == size
        if operation == "sample" and run.model.priorities and comparable:
            yield (
                ("weights", "sample"),
                ReadRows.of({k: leaves[k] for k in ("act", "weight")}, True),
            )
    if run.has_targets:
        leaves = dict(zip(("act", "target", "obs"), run.targets(), strict=False))
        yield ("rows", "targets"), ReadRows.of(leaves, drawn=True)
    for operation in run.window_reads:
        leaves = select(run.windows(operation, run.enough_draws()), ...)
        if "mask" in leaves:  # nothing is promised of padding
            padding = ~leaves.pop("mask").astype(bool)
            for leaf in leaves.values():
                leaf[padding] = 0
            leaves["act"] = leaves["act"].astype(np.float64)
            leaves["act"][padding] = -1
        yield ("rows", operation), ReadRows.of(leaves, True, 2 if operation == "slices" else 1)


def draws(run: Run) -> list[float]:
    """The rows of the next few draws."""

    def draw() -> Array:
        if run.window_reads:
            return run.windows(run.window_reads[0], 8)["act"]
        return run.read("sample", 8)["act"] if run.reads else run.targets(draws=8)[0]

    return [row for _ in range(3) for row in numbers_in(draw()).tolist()]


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
        if (wanted := reading.held()) != (actual := other.held()):
            what = f"{read} gives other {'slices' if read == 'slices' else 'rows'}"
            yield aspect, what, wanted, actual
        else:
            yield from ((aspect, *each) for each in _other_fields(read, reading, other))
    for (aspect, name), fact in original.facts.items():
        if twin.facts.get((aspect, name)) != fact:
            yield aspect, f"{name} gives another answer", fact, twin.facts.get((aspect, name))


def _other_fields(read: str, original: ReadRows, twin: ReadRows) -> Iterator[tuple[str, str, str]]:
    places = {name: at for at, name in enumerate(original.names)}
    own, matched = (
        np.array([places[name] for name in each.names], int) for each in (original, twin)
    )
    for path, leaf in original.leaves.items():
        other = twin.leaves.get(path)
        if other is None or (leaf.dtype, leaf.shape[1:]) != (other.dtype, other.shape[1:]):
            yield f"{read} gives {path} in another form", _form(leaf), _form(other)
            continue
        if np.array_equal(leaf[matched], other):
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
