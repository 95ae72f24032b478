"""Sound designs pass, and a defect is laid at one rule's door."""

import pytest

from tests.chapters.buffers import specimens_sequence as specimens
from tests.specimen import not_passing, results

SOUND = ("ByEpisode", "ZeroPadded", "RightPadded", "WholeStacks")


@pytest.mark.parametrize("name", SOUND)
def test_a_declared_design_passes(name):
    assert not not_passing(getattr(specimens, name), "sequence", "buffer.bulk")


def test_the_rules_of_a_plain_buffer_bind_stacks_that_are_read_as_one():
    found = results(specimens.NewestFrames, examples=3)
    assert {found[rule].outcome for rule in ("buffer.fifo", "sequence.stack")} == {"pass"}
    assert {result.outcome for result in found.values()} <= {"pass", "unsupported"}


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("RepeatsTheNewestFrame", "sequence.stack"),
        ("StacksTheNextObservations", "sequence.next-stack"),
        ("WarnsOfItsPaddedNextStacks", "sequence.padded-next-stack"),
        ("SlicesAcrossATimeLimit", "sequence.slice"),
        ("StopsAtTheSeam", "sequence.mask"),
        ("FavoursShortEpisodes", "sequence.frequencies"),
        ("StacksTheEndsOfFullSlices", "sequence.reach"),
    ],
)
def test_a_defect_fails_one_rule(name, rule):
    found = not_passing(getattr(specimens, name), "sequence", "buffer.bulk", shrink=False)
    assert found == {rule: "fail"}
