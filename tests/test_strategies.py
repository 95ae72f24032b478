import numpy as np
import pytest
from hypothesis import given, settings

from rlspec import Batch, ReplayBuffer
from rlspec_properties import strategies
from rlspec_properties.core.rows import flatten
from rlspec_properties.runner.checking.drawing import draw
from tests.specimen import RULES


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(strategies.transitions(), strategies.conversions())
def test_the_strategies_serve_a_users_own_property(rows, conversion):
    stored = dict(ReplayBuffer.from_data(**rows)[:].leaves())
    np.testing.assert_equal(stored, flatten(rows))
    assert len(list(Batch(conversion.build()).to_torch().leaves())) == len(conversion.leaves())


def test_transitions_have_the_shapes_and_dtypes_that_were_asked_for():
    continuous = strategies.transitions(obs_shape=(3,), act_shape=(2,), max_action=0.5, min_rows=2)
    for rows in draw(continuous, 60, "any"):
        count = len(rows["rew"])
        assert (rows["obs"].shape, rows["act"].shape) == ((count, 3), (count, 2))
        assert rows["obs"].dtype == rows["obs_next"].dtype == rows["act"].dtype == np.float32
        assert 0 < np.abs(rows["act"]).max() <= 0.5
        goes_on = ~(rows["terminated"] | rows["truncated"])[:-1]
        np.testing.assert_equal(rows["obs_next"][:-1][goes_on], rows["obs"][1:][goes_on])
    discrete = strategies.transitions(
        obs_dtype="uint8", act_shape=(), act_dtype=int, action_count=3
    )
    drawn = draw(discrete, 60, "any")
    assert {rows["obs"].dtype.name for rows in drawn} == {"uint8"}
    assert {action for rows in drawn for action in rows["act"].tolist()} == {0, 1, 2}


@pytest.mark.parametrize("casts", [False, True])
def test_leaves_have_the_shapes_and_dtypes_that_were_asked_for(casts):
    trees = strategies.conversions(casts=casts, dtypes=["int8", float], shapes=[(), (2, 3)])
    drawn = draw(trees, 60, "any")
    built = [leaf.build() for tree in drawn for leaf in tree.leaves().values()]
    assert {tuple(leaf.shape) for leaf in built} == {(), (2, 3)}
    assert {np.asarray(leaf).dtype.name for leaf in built} == {"int8", "float64"}
    assert any(tree.dtype for tree in drawn) == casts


def test_operations_number_the_rows_and_set_their_flags():
    add = strategies.Add
    steps = strategies.Load((add(2, "both"),)), add(1, "truncated"), strategies.Read()
    steps += strategies.Reset(), strategies.Extend(()), strategies.Extend((add(1, "terminated"),))
    calls = [
        (
            name,
            rows and [np.asarray(rows[key]).tolist() for key in ("act", "terminated", "truncated")],
        )
        for name, rows in strategies.operations(
            strategies.History(2, steps, strategies.Schema(act_shape=()))
        )
    ]
    assert calls == [
        ("load", [[0, 1], [False, True], [False, True]]),
        ("add", [2, False, True]),
        ("read", None),
        ("reset", None),
        ("extend", [[], [], []]),
        ("extend", [[3], [True], [False]]),
    ]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: strategies.transitions(obs_shape=3), "obs_shape must be a tuple"),
        (lambda: strategies.transitions(act_shape=(0,)), "act_shape must be a tuple"),
        (lambda: strategies.transitions(act_dtype=str), "act_dtype must hold real numbers"),
        (lambda: strategies.transitions(2, min_rows=3), "min_rows <= max_rows"),
        (lambda: strategies.transitions(max_action=0), "must be above 0"),
        (lambda: strategies.leaves(dtypes=["datetime64"]), "dtypes must be some of"),
        (lambda: strategies.leaves(shapes=(2, 3)), "list of tuples"),
        (lambda: list(strategies.operations(strategies.History(2, (), envs=2))), "one environment"),
        (lambda: list(strategies.operations(strategies.History(2, (strategies.Save(),)))), "Save"),
    ],
)
def test_a_wrong_argument_is_named(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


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
