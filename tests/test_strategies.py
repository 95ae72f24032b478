import numpy as np
from hypothesis import given, settings

from rlspec import Batch, ReplayBuffer
from rlspec_properties import strategies
from rlspec_properties.core.rows import flatten
from rlspec_properties.runner.drawing import draw
from tests.specimen import RULES


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(strategies.transitions(), strategies.conversions())
def test_the_strategies_serve_a_users_own_property(rows, conversion):
    stored = dict(ReplayBuffer.from_data(**rows)[:].leaves())
    np.testing.assert_equal(stored, flatten(rows))
    assert len(list(Batch(conversion.build()).to_torch().leaves())) == len(conversion.leaves())


def test_settings_and_sizes_come_from_their_whole_range():
    histories = draw(RULES["returns.n-step"].inputs.strategy, 300, "any")
    problems = draw(strategies.problems(), 100, "any")
    for values in (
        [h.gamma for h in histories],
        [p.gamma for p in problems],
        [p.tau for p in problems],
    ):
        assert len({value for value in values if value != round(value, 3)}) > 10
        assert min(values) < 0.01 < 0.99 < max(values) <= 1
    assert 30 < max(history.horizon for history in histories) <= 50
    assert max(history.capacity for history in draw(strategies.histories(), 300, "any")) > 100
