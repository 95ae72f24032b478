"""The nearest history within what an adapter offers and declares."""

from rlspec_properties.adapters.ref.buffers import Vector
from rlspec_properties.chapters.buffers.driving.driver import BufferDriver
from rlspec_properties.chapters.buffers.inputs.steps import Advance, Prioritize
from rlspec_properties.strategies import Add, Extend, History, Load, Read, Reset, Schema
from tests.adapters import Sound
from tests.chapters.buffers.specimens_buffer import FilledOnce


def fitted(history, base=Sound, **members):
    return BufferDriver(type("Declared", (base,), members), "cpu").fit(history)


def test_what_is_not_offered_is_spelt_out_or_left_out():
    history = History(3, (Load((Add(2, "both"), Add())), Reset(), Read()))
    assert fitted(history).steps == (Add(2, "both"), Add(), Read())


def test_a_bulk_write_is_cut_to_the_capacity():
    history = History(3, (Extend((Add(2, "truncated"), Add(3))),))
    steps = fitted(history, extend=lambda self, rows: None, refuses_extend=("overfull",)).steps
    assert steps == (Extend((Add(2, "truncated"), Add())), Extend((Add(2),)))


def test_a_buffer_that_is_filled_once_gets_the_rows_since_the_last_reset():
    history = History(2, (Add(9), Reset(), Add(2, "both"), Extend((Add(3),))))
    assert fitted(history, FilledOnce) == History(5, (Load((Add(2, "both"), Add(3))),))


def test_shapes_endings_and_capacity_stay_within_the_declarations():
    history = History(1, (Add(2, "truncated"),), Schema(obs_shape=(2, 3), act_shape=()))
    limits = {"obs_ranks": (1,), "act_ranks": (1,), "time_limits": False, "min_capacity": 4}
    assert fitted(history, **limits) == History(4, (Add(2, "terminated"),))


def test_a_buffer_leaves_out_the_settings_and_steps_that_it_lacks():
    steps = Advance((1,), 2, ("both",)), Prioritize((2.0,))
    history = History(4, steps, horizon=3, envs=2, alpha=0.5, window=2)
    assert fitted(history) == History(4, (Add(2, "both"),))


def test_a_plain_history_gets_several_environments_once():
    history = fitted(History(300, (Add(200, "terminated"), Add(7))), Vector)
    assert history.envs > 1
    assert history.capacity * history.envs == 300
    assert fitted(history, Vector) == history
