"""One backward pass: whether it belongs to an update of a critic, and all that this shows."""

from collections import Counter
from pathlib import Path

import numpy as np

from rlspec_properties.chapters.train.probe.journal import Journal, newer
from rlspec_properties.chapters.train.probe.names import PLACE_BITS, Names
from rlspec_properties.chapters.train.reader.actions import Actions
from rlspec_properties.chapters.train.reader.anatomy import Anatomy, heads, next_value
from rlspec_properties.chapters.train.reader.gradients import Pass
from rlspec_properties.chapters.train.reader.misfits import explain_misfit
from rlspec_properties.chapters.train.reader.networks import Networks, judge_steadiness
from rlspec_properties.chapters.train.reader.pairing import Table, tables
from rlspec_properties.chapters.train.reader.rows import Rows
from rlspec_properties.chapters.train.reader.smoothing import Smoothing
from rlspec_properties.chapters.train.reader.tape import (
    Broadcast,
    Meeting,
    Node,
    Passed,
    Tape,
    lineage,
)
from rlspec_properties.chapters.train.reader.targets import Formula, read_formula
from rlspec_properties.chapters.train.reader.tensors import leaves
from rlspec_properties.chapters.train.record import Reading, Record, Sighting, Sign, load_setting

TRIES = 12  # after so many misses, a comparison is tried only once in so many
LATE_ROWS = 12  # collected after training began, and so with the policy's own actions
DRAWS = 4000  # of the target's noise, which give its size within 8%


class Updates:
    def __init__(
        self, scratch: Path, record: Record, journal: Journal, tape: Tape, networks: Networks
    ) -> None:
        self.heads: set[int] = set()
        self._scratch, self._record, self._journal, self._tape = scratch, record, journal, tape
        self._networks = networks
        self._rows, self._actions = Rows(record), Actions(record)
        self._smoothing = Smoothing(record)
        self._losses: set[str] = set()  # where targets have been read
        self._misses: Counter[str] = Counter()
        self._trained_now: set[int] = set()  # the heads that the present update has served
        self._judged: list[tuple[Names, bytes]] = []  # and its targets
        self._relays: set[int] = set()  # the heads of the next value, unless they are the critics'
        self._batch: Names | None = None
        self._fresh = True  # an optimiser has stepped since the last target
        self._warm_up: dict[int, int] = {}
        self._disputed: set[str] = set()

    def read(self, passed: Passed, this: Pass) -> None:
        self._journal.refresh()
        self._fresh |= not self._record.optimiser_steps  # it may step its weights by hand
        fitted, failed = set[str](), set[str]()
        for meeting in passed.meetings:
            misses = 0 if meeting.where in self._losses else self._misses[meeting.where]
            worth_it = misses < TRIES or misses % TRIES == 0
            fits = worth_it and self._read_meeting(meeting, this)
            (fitted if fits else failed).add(meeting.where)
            if not fits:
                self._follow_relay(meeting)
        self._losses |= fitted
        self._misses.update(failed - fitted)
        this.of_critic = bool((fitted | failed) & self._losses)
        self._record.unread_updates += this.of_critic and not fitted
        for broadcast in passed.broadcasts:
            self._note_broadcast(broadcast)

    def stepped(self) -> None:
        self._fresh = True

    def wants_more(self) -> bool:
        """Whether more updates would show something of the actions that these have not."""
        collecting = self._record.updates < 30 or self._journal.lengths() != self._warm_up
        on_map = self._record.counts[Sign.ACTION_MAPPED] or self._actions.late_rows
        unseen = bool(on_map) and self._actions.late_rows < LATE_ROWS and collecting
        return unseen or (
            self._actions.scale is not None and 0 < len(self._smoothing.draws) < DRAWS
        )

    def _read_meeting(self, meeting: Meeting, this: Pass) -> bool:
        options = []
        for table in tables(meeting, self._tape, self._journal):
            if formula := read_formula(table):
                return self._judge(formula, meeting, this)
            options.append(table)
            self._record.note(Sign.LOOKS_AHEAD, times=int(np.mean(table.gaps > 0) > 0.5))
        if options and explain_misfit(options[0], self._record):
            self._begin(options[0])
            return True
        return False

    def _follow_relay(self, meeting: Meeting) -> None:
        """In IQL the next value is a trained V's, and the target network is behind V's own loss."""
        if not (self._relays and meeting.target and meeting.target.deep):
            return
        prediction = lineage([meeting.prediction])
        if _addresses(heads(prediction)) == self._relays:
            anatomy = Anatomy(None, [], lineage([meeting.target]))
            weights = [node.weight for node in anatomy.critic if node.weight is not None]
            if not any(map(self._networks.is_trained, weights)):
                self._networks.meet(anatomy)
                judge_steadiness(anatomy, prediction, self._networks, self._record)

    def _judge(self, formula: Formula, meeting: Meeting, this: Pass) -> bool:
        table, record = formula.table, self._record
        prediction = lineage([table.prediction])
        if _is_state_value(table):
            record.note(Sign.STATE_VALUE)
            return False
        is_new = self._begin(table)
        assert record.setting is not None
        anatomy = Anatomy.of(formula.value, len(record.setting.low))
        if is_new:
            self._networks.follow(anatomy)
            judge_steadiness(anatomy, prediction, self._networks, record)
            self._relays = _addresses(heads(anatomy.critic)) - self.heads
        if not any(_same(table, *each) for each in self._judged):
            self._judged.append((table.steps.names, table.targets.tobytes()))
            self._rows.judge(formula)
            self._actions.judge(table, newer(table.steps.names, self._warm_up), record.setting)
            self._smoothing.judge(anatomy, self._actions, record.setting)
            self._take_readings(formula, anatomy)
        if table.square:
            rows = len(table.targets)
            actual = f"({rows}, {rows}): each row's target for every row's prediction"
            sighting = Sighting("the shape of the target", f"{rows} values", actual, table.where)
            record.note(Sign.TARGET_BROADCAST, sighting)
        if meeting.graph is not None:
            this.through_target |= set(map(id, leaves([meeting.graph])))
            this.target_at = table.where
        if meeting.graph is None or record.optimiser_steps:
            record.note(Sign.DETACHED)
        return True

    def _begin(self, table: Table) -> bool:
        """Whether this starts an update: twin critics may share one, with a step for each."""
        record, names = self._record, table.steps.names
        served = _addresses(heads(lineage([table.prediction])))
        self.heads = served | (self.heads if len(self.heads) < 64 else set())
        if record.updates == 0:
            self._warm_up = self._journal.lengths()
            record.setting = load_setting(self._scratch, int(names.max()) >> PLACE_BITS)
        repeated = self._batch is not None and np.array_equal(names, self._batch)
        again = bool(served & self._trained_now) or not repeated
        if record.updates and not (again and self._fresh):
            self._trained_now |= served
            self._judged = self._judged[-4:]
            return False
        if repeated:
            sighting = Sighting(
                f"update {record.updates + 1}",
                "a new sample",
                f"the same {len(names)} rows as the update before, in the same order, starting "
                f"with {table.steps.describe(int(table.live.argmax()))}",
                table.where,
            )
            record.note(Sign.SAME_BATCH, sighting)
        elif record.updates:
            record.note(Sign.FRESH_BATCH)
        record.updates += 1
        self._trained_now, self._judged, self._batch, self._fresh = served, [], names, False
        return True

    def _take_readings(self, formula: Formula, anatomy: Anatomy) -> None:
        scale, slack = float(formula.weights[0]), formula.table.tolerance
        found = {"horizon": Reading(formula.horizon), "reward_scale": Reading(scale, slack)}
        if formula.horizon > 1 and formula.ratio < 1 - 1e-4:
            found["gamma"] = Reading(formula.ratio, 2 * slack / abs(scale))
        elif formula.discount and formula.discount > 0:
            found["gamma"] = Reading(formula.discount ** (1 / formula.horizon), formula.margin)
        if way := next_value(anatomy, len(formula.carried)):
            found["next_value"] = Reading(way)
        readings = self._record.readings
        for name, reading in found.items():
            known = readings.get(name, reading)
            if not known.agrees_with(reading):  # several losses, or a schedule
                self._disputed.add(name)
            readings[name] = min(known, reading, key=lambda each: each.margin)
        for name in self._disputed:
            readings.pop(name, None)

    def _note_broadcast(self, broadcast: Broadcast) -> None:
        slope, rows = broadcast.slope, broadcast.rows
        if slope is None or (slope.shape == (rows, rows) and np.count_nonzero(slope) <= rows):
            return  # it took the diagonal afterwards
        sighting = Sighting(
            f"{broadcast.op} of shapes ({rows}, 1) and ({rows},) is part of a loss",
            f"{rows} terms, one for each row",
            f"{rows} × {rows} terms, one for each pair of rows",
            broadcast.where,
        )
        separable = broadcast.op in ("add", "sub") and slope.ndim == 2 and not np.ptp(slope)
        self._record.note(Sign.SUM_BROADCAST if separable else Sign.LOSS_BROADCAST, sighting)


def _addresses(layers: list[Node]) -> set[int]:
    return {node.weight.data_ptr() for node in layers if node.weight is not None}


def _same(table: Table, names: Names, targets: bytes) -> bool:
    return np.array_equal(table.steps.names, names) and table.targets.tobytes() == targets


def _is_state_value(table: Table) -> bool:
    """A prediction that takes no action is an on-policy critic's, even with a target like this."""
    rows, nodes = len(table.targets), lineage([table.prediction])
    # The operand of a first layer is the observation itself.
    others = [node for node in nodes if node.parents or not node.sources]
    takes_more = any(rows in operand.shape for node in others for operand in node.operands)
    wide = any(np.prod(node.shape) > rows for node in heads(nodes))
    return not (takes_more or wide or table.source.beside.size)
