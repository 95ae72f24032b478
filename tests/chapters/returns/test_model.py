import numpy as np

from rlspec_properties.chapters.buffer.model import Window
from rlspec_properties.chapters.returns.model import Sum

REWARDS, VALUES = [1.0, 2.0, 4.0], [10.0, 20.0, 40.0]


def target(stop):
    return Sum.of(Window([0, 1], stop), 0.5, REWARDS, VALUES)


def test_a_target_bootstraps_from_its_last_row_unless_that_terminated():
    assert target("truncation").miss(np.array([7.0, 2.0, 7.001])) == [2.0, 7.001]
    assert target("termination").miss(np.array([7.0, 2.0])) == [7.0]
    assert np.isnan(target("full").miss(np.array([np.nan]))).all()


def test_the_wrong_part_is_named_with_its_terms():
    (bootstrap,) = target("full").violations(12.0, bare=2.0)
    assert "wrong bootstrap" in str(bootstrap)
    assert "7 = 1×1 + 0.5×2 from the rewards of rows 0 to 1 + 0.25×20" in str(bootstrap)
    (rewards,) = target("full").violations(8.0, bare=3.0)
    assert "wrong sum of rewards" in str(rewards)
