import re

import pytest

from rlspec_properties.adapters import ref
from rlspec_properties.core.verdicts import CannotStart
from rlspec_properties.runner.checking import targets
from tests.adapters import Sound


def method(self):
    pass


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Sound, {"shufled": method}, "did you mean 'shuffled'?"),
        (ref.TD3, {"hiden": 256}, "did you mean 'hidden'?"),
        (Sound, {"replace": False}, "did you mean 'replacement'?"),
        (Sound, {"replacment": False}, "did you mean 'replacement'?"),
        (Sound, {"replacement": (False,)}, "remove the comma"),
        (Sound, {"replacement": "False"}, "replacement must be True or False or 'if short'"),
        (Sound, {"obs_depths": ()}, "not empty"),
        (Sound, {"obs_depths": (3,)}, "from (0, 1, 2)"),
        (Sound, {"obs_ranks": 1}, "obs_ranks must be a tuple of numbers"),
        (Sound, {"seeding": "Global"}, "seeding must be one of"),
        (Sound, {"by_reference": "add"}, "by_reference must be a tuple"),
        (Sound, {"stored_dtype": "float32"}, "stored_dtype must be a method"),
        (ref.Returns, {"held_back": method}, "held_back needs @classmethod"),
        (ref.TD3, {"hidden": (64, 64, 64)}, "one or two widths"),
    ],
)
def test_a_slip_is_named(base, members, message):
    with pytest.raises(CannotStart, match=re.escape(message)):
        targets.load(type("Mine", (base,), members))


def test_an_adapters_own_names_are_no_slips():
    class Mine(Sound):
        seed = 3
        view = "table"

        def resets(self):
            return self.view

        def samples(self):
            return self.resets()

    assert list(targets.load(Mine)) == ["Mine"]
