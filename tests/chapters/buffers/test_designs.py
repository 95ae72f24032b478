"""Sound buffers of other designs pass once declared, and a failure names the declaration."""

import numpy as np
import pytest

from rlspec import ReplayBuffer
from rlspec_properties import BufferAdapter
from rlspec_properties.adapters import ref
from rlspec_properties.strategies import Add, History, Read
from tests.adapters import ListBuffer, Sound, stacked
from tests.chapters.buffers.specimens_buffer import FilledOnce
from tests.specimen import behind, check, not_passing, results


class WithoutReplacement(Sound):
    replacement = False

    def sample(self, count):
        picked = self.buffer.random.sample(range(len(self)), count)
        return {key: column[picked] for key, column in self.ordered().items()}


class Permutes(WithoutReplacement):
    def __init__(self, spec):
        super().__init__(spec)
        self.generator = np.random.default_rng(spec.seed)

    def sample(self, count):
        picked = self.generator.permutation(len(self))[:count]
        return {key: column[picked] for key, column in self.ordered().items()}


class Guarded(Sound):
    oversamples = False

    def sample(self, count):
        assert count <= len(self)
        return super().sample(count)


class ReadsTheFollowingRow(Sound):
    obs_stored_once = capacity_in_steps = True

    def usable(self):
        rows = self.buffer.rows
        pairs = zip(rows, [*rows[1:], None], strict=False)
        return [
            {**row, "obs_next": (following or row)["obs"]}
            for row, following in pairs
            if row["terminated"] or (following and not row["truncated"])
        ]

    def __len__(self):
        return len(self.usable())

    def ordered(self):
        return stacked(self.usable())

    def sample(self, count):
        return stacked(self.buffer.random.choices(self.usable(), k=count))


class SortsItsSamples(Sound):
    def sample(self, count):
        rows, indices = self.buffer.sample(count)
        return {key: column[indices.argsort()] for key, column in rows.items()}


class RepeatsIfShort(Sound):
    replacement = "if short"

    def sample(self, count):
        draw = Sound.sample if count > len(self) else WithoutReplacement.sample
        return draw(self, count)


class Fussy(ListBuffer):
    def __init__(self, size, seed):
        if size < 2:
            raise ValueError("too small")
        super().__init__(size, seed)

    def add(self, row):
        if np.ndim(row["obs"]) != 1 or np.ndim(row["act"]) != 1:
            raise ValueError("vectors alone")
        super().add(row)

    def extend(self, rows):
        if not 0 < len(rows["rew"]) <= self.size:
            raise ValueError("too few or too many")
        for position in range(len(rows["rew"])):
            self.add({key: column[position] for key, column in rows.items()})


class HasLimits(Sound):
    library = Fussy
    min_capacity = 2
    refuses_extend = ("empty", "overfull")
    obs_ranks = act_ranks = (1,)

    def extend(self, rows):
        self.buffer.extend(rows)


class PairsNeighbours(ReadsTheFollowingRow):
    """Any row but the newest is paired with the row after it, across episodes too."""

    obs_stored_once = False
    withholds = ("newest",)
    lacks_obs_next = ("terminated", "truncated")

    def usable(self):
        rows = self.buffer.rows
        return [{**rows[i], "obs_next": rows[i + 1]["obs"]} for i in range(len(rows) - 1)]


class HasOneFlag(Sound):
    time_limits = False
    merged_flags = True

    def add(self, row):
        super().add({**row, "terminated": row["terminated"] | row["truncated"]})


class NarrowsRewards(Sound):
    @classmethod
    def stored_dtype(cls, key, given):
        return np.dtype(np.float32) if key == "rew" else given

    def add(self, row):
        super().add({**row, "rew": np.float32(row["rew"])})


@pytest.mark.parametrize(
    "adapter",
    [
        ListBuffer,
        WithoutReplacement,
        Permutes,
        RepeatsIfShort,
        Guarded,
        ReadsTheFollowingRow,
        SortsItsSamples,
        PairsNeighbours,
        HasOneFlag,
        NarrowsRewards,
        FilledOnce,
    ],
)
def test_a_sound_buffer_of_another_design_passes(adapter):
    found = results(adapter, examples=4)
    assert {result.outcome for result in found.values()} == {"pass", "unsupported"}
    for rule in ("fifo", "flags", "sample-uniform", "input-isolated", "sample-isolated", "seeded"):
        assert found[f"buffer.{rule}"].outcome == "pass"


def test_a_buffer_is_judged_within_its_limits():
    assert not not_passing(HasLimits, "buffer.fifo", "buffer.bulk", "buffer.input")


@pytest.mark.parametrize(
    ("adapter", "name", "rule", "hint"),
    [
        (HasLimits, "min_capacity", "buffer.fifo", "min_capacity = 2"),
        (HasLimits, "refuses_extend", "buffer.bulk", "refuses_extend = ('overfull',)"),
        (HasLimits, "obs_ranks", "buffer.fifo", "obs_ranks = (1,)"),
        (HasLimits, "act_ranks", "buffer.fifo", "act_ranks = (1,)"),
        (RepeatsIfShort, "replacement", "buffer.sample-uniform", "replacement = "),
        (PairsNeighbours, "withholds", "buffer.fifo", "withholds = ('newest',)"),
        (
            PairsNeighbours,
            "lacks_obs_next",
            "buffer.episodes",
            "lacks_obs_next = ('terminated', 't",
        ),
        (HasOneFlag, "time_limits", "buffer.flags", "time_limits = False"),
        (NarrowsRewards, "stored_dtype", "buffer.fifo", "gives float32 for rew"),
    ],
)
def test_a_failure_names_the_declaration_that_is_missing(adapter, name, rule, hint):
    undeclared = type("Undeclared", (adapter,), {name: getattr(BufferAdapter, name)})
    result = check(undeclared, rule, examples=4)
    assert result.outcome == "fail"
    assert hint in result.message


@behind(ref.Buffer, "buffer_class")
class StoresNothing(ReplayBuffer):
    def add(self, row):
        pass


def test_a_read_that_raises_for_want_of_rows_is_no_second_defect():
    result = check(StoresNothing, "buffer.episodes", History(2, (Add(), Read())))
    assert {each.kind for each in (*result.failures, *result.hidden)} == {"wrong rows: len"}


def test_wrong_data_gets_no_hint():
    class Negates(Sound):
        def add(self, row):
            super().add({**row, "rew": -row["rew"]})

    result = check(Negates, "buffer.fifo", examples=4)
    assert (result.outcome, "declare" in result.message) == ("fail", False)


@pytest.mark.parametrize(
    ("name", "rule"), [("Batch", "batch.inplace-shares"), ("ReplayBuffer", "buffer.bulk")]
)
def test_a_class_with_tianshous_names_needs_no_adapter(name, rule):
    assert check(f"rlspec:{name}", rule, examples=4).outcome == "pass"


class KeepsTheCallersRows(ListBuffer):
    def add(self, row):
        self.rows = [*self.rows, row][-self.size :]


def test_a_failure_names_the_declaration_that_would_withdraw_its_rule():
    class Keeps(Sound):
        library = KeepsTheCallersRows

    result = check(Keeps, "buffer.input-isolated", examples=4)
    assert result.message.endswith("declare it in the adapter: by_reference = ('add',)")


def test_an_odd_row_comes_after_the_fewest_rows():
    class Rounds(Sound):
        def add(self, row):
            super().add({**row, "rew": np.float64(row["rew"]).round()})

    assert "input: capacity 2; add 1 row; add a row" in check(Rounds, "buffer.lossless").message
