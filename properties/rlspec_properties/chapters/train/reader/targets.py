"""How a table's targets were computed, if that can be told exactly."""

from dataclasses import dataclass
from functools import cached_property
from math import isclose

import numpy as np

from rlspec_properties.chapters.train.probe.journal import Ending
from rlspec_properties.chapters.train.probe.names import NAMELESS, Floats, Mask, Names
from rlspec_properties.chapters.train.reader.fit import SIGNIFICANT, Fit, fits, reward_alone
from rlspec_properties.chapters.train.reader.pairing import LONGEST, Table
from rlspec_properties.chapters.train.reader.tape import Node, lineage
from rlspec_properties.chapters.train.record import Record, Sighting, Sign

MASKS = {"mul", "multiply", "where", "masked_fill", "setitem", "index_put", "addcmul"}
FURTHER = 9  # rewards beyond the bootstrap that are tried, when the usual ones do not fit


@dataclass(frozen=True)
class Formula:
    """The fit of one update, from which the target of any row follows."""

    table: Table
    value: Node
    weights: Floats
    shift: float
    carried: Floats  # g·v of each row, as if its window were whole
    discounts: tuple[float, ...]  # g, for each stage of the value on its way into the target
    margin: float
    repeat: int  # steps that the script takes as one
    masked: bool  # v has met the done flags already, so it says nothing of an ended row
    folded: bool  # v has been discounted already

    @property
    def horizon(self) -> int:
        return len(self.weights) // self.repeat

    @property
    def ratio(self) -> float:
        """γ, as the rewards have it."""
        return float(self.weights[self.repeat] / self.weights[0]) if self.horizon > 1 else 1.0

    @property
    def discount(self) -> float | None:
        """The g of the value as it was just before it was discounted."""
        stages = [g for g in self.discounts if not self._is_one(g)]
        return stages[-1] if stages else None if self.masked else 1.0

    @cached_property
    def has_one_gamma(self) -> bool:
        weights = self.weights[:: self.repeat] / self.weights[0]
        *powers, last = self.ratio ** np.arange(self.horizon + 1)
        stages = [g for g in self.discounts if self.discount == 1 or not self._is_one(g)]
        shared = any(abs(g - last) < 2e-4 + self.margin for g in stages)
        return shared and np.allclose(weights, powers, atol=2e-4)

    def _is_one(self, discount: float) -> bool:
        return isclose(discount, 1, abs_tol=1e-5 + self.margin)

    def rewards(self, row: int, steps: int) -> float:
        weights = self.weights[:steps]
        share = weights.sum() / self.weights.sum()
        return float(weights @ self.table.steps.rewards[row, :steps] + self.shift * share)

    def bootstrap(self, row: int, steps: int) -> float:
        missing = self.horizon - -(-steps // self.repeat)
        ratio = self.ratio
        if self.discount and self.discount > 0 and not self.has_one_gamma:
            ratio = self.discount ** (1 / self.horizon)
        return float(self.carried[row] / ratio**missing)


def read_formula(table: Table) -> Formula | None:
    span = _usual_gap(table)
    control = _distinct(table, (table.gaps == span) & _well_inside(table, span))
    rewards = table.steps.rewards[:, :span]
    found = _fit(table, control, rewards)
    if not found or abs(found[0].weights[0]) < SIGNIFICANT * table.tolerance:
        return None
    # v is the last stage before the done flags: an earlier one may fit these rows only by chance,
    # as one critic of two does where it is the lower. The very last has the reward's own shift.
    open_stages = [each for each in found if not _is_masked(table, each, span)]
    first, last = (open_stages or found[:1])[-1], found[-1]
    value = table.nodes[first.column]
    carried = first.discount * table.candidates[:, first.column] + first.shift - last.shift
    return Formula(
        table=table,
        value=value,
        weights=first.weights,
        shift=last.shift,
        carried=carried,
        discounts=tuple(each.discount for each in found),
        margin=first.margin,
        repeat=_repeat(table, control, first.weights),
        masked=not open_stages,
        folded=isclose(first.discount, 1, abs_tol=1e-4 + first.margin),
    )


def explain_misfit(table: Table, record: Record) -> bool:
    """Try the named mistakes that spoil every row. Each of them must fit exactly, too."""
    return (
        _without_value(table, record)
        or _with_other_rewards(table, record)
        or _with_other_successors(table, record)
    )


def _without_value(table: Table, record: Record) -> bool:
    steps = table.steps
    control = _distinct(table, _well_inside(table, 1))
    line = reward_alone(table.targets[control], steps.rewards[control, :1], table.tolerance)
    if line is None:
        return False
    record.note(Sign.REWARD_ALONE)  # no mistake yet: TD7 clamps its first 250 targets so
    ends = _distinct(table, (steps.left == 1) & (steps.ending == Ending.TERMINATED))
    rest = table.targets[ends] - line[0] * steps.rewards[ends, 0] - line[1]
    if len(ends) < 3 or np.abs(rest).min() < SIGNIFICANT * table.tolerance:
        return False
    for values in table.candidates[ends].T:
        discount = rest @ values / (values @ values + 1e-30)
        if 0 < discount < 1 - 1e-4 and np.abs(rest - discount * values).max() < table.tolerance:
            row, reward = ends[0], table.targets[ends[0]] - rest[0]
            sighting = Sighting(
                f"the step from {steps.describe(row)} terminated",
                f"{reward:.6g}, the reward alone",
                f"{table.targets[row]:.6g} = reward + {discount:.4g} × {values[0]:.6g}, while "
                "rows in mid-episode get no next value",
                table.where,
            )
            record.note(Sign.ONLY_TERMINATED_BOOTSTRAP, sighting, len(ends))
            return True
    return False


def _with_other_rewards(table: Table, record: Record) -> bool:
    steps, span = table.steps, _usual_gap(table)
    ahead = min(span + FURTHER, len(table.targets) // 3)
    control = _distinct(table, (table.gaps == span) & _well_inside(table, ahead))
    rewards = np.column_stack([steps.reward_before, steps.rewards[:, :ahead]])
    if not (found := _fit(table, control, rewards)):
        return False
    weights, row = found[0].weights, control[0]
    used = np.flatnonzero(np.abs(weights) > SIGNIFICANT * table.tolerance) - 1
    if np.gcd.reduce(steps.step[control]) > 1 or (used[0] == 0 and used[-1] < span):
        return False  # it skips frames, and may keep whichever of their rewards it likes
    offsets = ", ".join(f"{steps.step[row] + each}" for each in used)
    given = ", ".join(f"{reward:.6g}" for reward in rewards[row, used + 1])
    sighting = Sighting(
        f"the row of {steps.describe(row)} bootstraps from observation {steps.step[row] + span}",
        f"the rewards of the steps between them, starting with {rewards[row, 1]:.6g}",
        f"those of the steps from observation {offsets}: {given}",
        table.where,
    )
    record.note(Sign.OTHER_REWARD if used[0] else Sign.SUMS_PAST_BOOTSTRAP, sighting, len(control))
    return True


def _with_other_successors(table: Table, record: Record) -> bool:
    steps, later = table.steps, table.successors
    astray = (table.gaps != 1) & (later.names != NAMELESS)
    if astray[table.live].mean() < 0.25 or np.isin(steps.names + 1, later.names[astray]).all():
        return False
    theirs = (later.step > 0) & (later.left > 0)
    for inside, rewards in ((_well_inside(table, 1), steps.rewards), (theirs, later.reward_before)):
        control = _distinct(table, inside & (later.names != NAMELESS))
        found = _fit(table, control, rewards.reshape(len(astray), -1)[:, :1])
        wrong = control[astray[control]]
        # Frames skipped evenly are a design, and so is a running average of the row's own value.
        even = np.gcd.reduce(table.gaps[control]) > 1 and np.gcd.reduce(steps.step[control]) > 1
        if len(wrong) and not even and any(0.5 < each.discount < 1 - 1e-5 for each in found):
            record.note(Sign.MISPAIRED, mispaired(table, wrong[0], 1), len(wrong))
            return True
    return False


def mispaired(table: Table, row: int, gap: int) -> Sighting:
    return Sighting(
        f"the row of {table.steps.describe(row)}",
        f"the value of observation {table.steps.step[row] + gap} of that episode",
        f"the value of {table.successors.describe(row)}",
        table.where,
    )


def _fit(table: Table, control: Names, rewards: Floats) -> list[Fit]:
    return fits(
        table.targets[control], rewards[control], table.candidates[control], table.tolerance
    )


def _usual_gap(table: Table) -> int:
    gaps = table.gaps[table.live & (table.gaps > 0) & (table.gaps <= LONGEST)]
    inside = table.gaps[table.live & (table.gaps > 0) & (table.gaps < table.steps.left)]
    return int(np.bincount(inside if len(inside) else gaps, minlength=2)[1:].argmax()) + 1


def _well_inside(table: Table, span: int) -> Mask:
    """A step clear of both ends, so that a flag that is one row off does not spoil the control."""
    return (table.steps.step > 0) & (table.steps.left > span + 1)


def _distinct(table: Table, chosen: Mask) -> Names:
    rows = np.flatnonzero(chosen & table.live)
    pairs = table.steps.names[rows] * 31 + table.successors.names[rows] * 1_000_003
    return np.sort(rows[np.unique(pairs, return_index=True)[1]])


def _repeat(table: Table, control: Names, weights: Floats) -> int:
    """A script that repeats each action trains on every k-th step, and sums k rewards plainly."""
    repeat = int(np.gcd.reduce([*table.steps.step[control], len(weights)]))
    blocks = weights.reshape(-1, repeat)
    return repeat if np.allclose(blocks, blocks[:, :1], rtol=1e-3) else 1


def _is_masked(table: Table, stage: Fit, span: int) -> bool:
    rows, ending = len(table.targets), table.live & (table.steps.left <= span)
    return not table.candidates[ending, stage.column].all() or any(
        operand.numel() <= rows and rows in node.shape and len(operand.unique()) <= span + 2
        for node in lineage([table.nodes[stage.column]])
        if node.op in MASKS
        for operand in node.operands
        if rows in operand.shape or not operand.is_floating_point()
    )
