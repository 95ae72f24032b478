"""A file that can be read in two ways is refused, and the argument that is named reads it right."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspec.datasets import read_dataset
from tests.dataset_files import flat, with_zeros, write_flat
from tests.reference.reading import WHOLE, refusal, story

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def save(tmp_path):
    return lambda columns: write_flat(tmp_path / "a.npz", columns)


def endings(path, **arguments):
    """The episodes that are read, as `flat` takes them. A row with both flags is terminated."""
    rows = read_dataset(path, **arguments)[:]
    last_rows = np.flatnonzero(rows.terminated | rows.truncated)
    lengths = np.diff(last_rows, prepend=-1)
    marks = np.where(rows.terminated[last_rows], "T", "|")
    return " ".join(f"{length}{mark}" for length, mark in zip(lengths, marks, strict=True))


def test_dones_take_the_users_word(save):
    columns = flat("1T 2|")
    columns["dones"] = columns.pop("terminals") | columns.pop("timeouts")
    path = save(columns)
    assert "terminals='termination'" in refusal(path)
    assert "'dones', 'next_observations'" in refusal(path)
    assert "needs time_limit" in refusal(path, terminals="ending")
    assert endings(path, terminals="termination") == "1T 2T"
    assert story(read_dataset(path, terminals="truncation")) == "100>101| 200>201 201>202|"
    mixed = read_dataset(path, terminals="ending", time_limit=2)
    assert story(mixed) == "100>101T 200>201 201>202|"


def test_another_flag_can_settle_what_dones_mean(save):
    columns, expected = flat("1T 2|"), "100>101T 200>201 201>202|"
    terminals, timeouts = columns.pop("terminals"), columns.pop("timeouts")
    ended = columns | {"dones": terminals | timeouts}
    assert story(read_dataset(save(ended | {"terminals": terminals}))) == expected
    assert story(read_dataset(save(ended | {"dones": terminals, "timeouts": timeouts}))) == expected
    path = save(ended | {"timeouts": timeouts})
    assert "ambiguous" in refusal(path)
    assert story(read_dataset(path, terminals="ending")) == expected


def test_terminals_in_a_run_may_be_goals(save):
    columns = flat("4|")
    columns["terminals"][1:3] = True
    path = save(columns | {"masks": ~columns["terminals"]})
    assert "row 1 starts a run of terminals: pass terminals='goal'" in refusal(path)
    assert story(read_dataset(path, terminals="goal")) == "100>101 101>102 102>103 103>104|"


def test_a_lone_pair_of_terminals_may_be_an_episode_of_one_step(save):
    assert endings(save(flat("3T 1T 2T"))) == "3T 1T 2T"  # the next observations show it
    path = save(flat("3T 1T 2T", "next_observations"))
    assert "or terminals='termination'" in refusal(path)
    assert endings(path, terminals="termination") == "3T 1T 2T"


def test_a_discrete_episode_may_start_by_chance_where_the_last_ended(save):
    columns = flat("1T " * 50)
    columns["next_observations"][7] = columns["observations"][8]
    assert "run of terminals" in refusal(save(columns))
    columns |= {key: columns[key].astype(int) for key in ("observations", "next_observations")}
    assert endings(save(columns)).split() == ["1T"] * 50
    columns["next_observations"][:9] = columns["observations"][1:10]
    assert "run of terminals" in refusal(save(columns))


def test_doubled_terminals_can_be_replaced(save):
    columns = flat("3T 2|")
    right = columns["terminals"].copy()
    columns["terminals"][1] = True
    path = save(columns)
    assert "run of terminals" in refusal(path)
    assert endings(path, columns={"terminals": right}, ignore=["terminals"]) == "3T 2|"


@pytest.mark.parametrize("flagged", [[1], [1, 2], [2, 3, 4]])
def test_a_terminal_inside_an_episode_that_the_file_marks_may_be_a_goal(save, flagged):
    columns = flat("5| 2|")
    columns["episode_terminals"] = columns.pop("timeouts")
    columns["terminals"][flagged] = True
    path = save(columns)
    assert f"row {flagged[0]} is a terminal, but its episode goes on" in refusal(path)
    assert endings(path, terminals="goal") == "5| 2|"
    assert endings(path, terminals="termination").startswith(f"{flagged[-1] + 1}T")


@pytest.mark.parametrize(
    ("episodes", "arguments", "with_time_limits"),
    [
        ("4T 4T 4T", {"terminals": "truncation"}, "4| 4| 4|"),
        ("4T 4T 4T 2|", {"terminals": "truncation"}, "4| 4| 4| 2|"),
        ("9T 3T 9T 8T 9T 5T", {"terminals": "ending", "time_limit": 9}, "9| 3T 9| 8T 9| 5T"),
        ("9T 3T 9T 3T 9T 2|", {"terminals": "ending", "time_limit": 9}, "9| 3T 9| 3T 9| 2|"),
        ("4T| 2T 4T| 4T|", {"terminals": "ending"}, "4| 2T 4| 4|"),
    ],
)
def test_terminals_that_may_be_time_limits(save, episodes, arguments, with_time_limits):
    path = save(flat(episodes))
    advice = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    assert f"pass {advice} if" in refusal(path)
    assert "or terminals='termination' if" in refusal(path)
    assert endings(path, **arguments) == with_time_limits
    assert endings(path, terminals="termination") == episodes.replace("T|", "T")


def test_a_time_limit_alone_does_not_say_what_terminals_on_it_mark(save):
    assert "terminals='ending'" in refusal(save(flat("4T 2T 4T 4T", "timeouts")), time_limit=4)


@pytest.mark.parametrize(
    "episodes",
    ["2T 2T", "2T 3T 2T", "3T 3T 3T 5|", "1T 1T 1T", "9T 8T 9T 8T 9T", "9T 3T 9T 9| 9T"],
)
def test_terminals_with_no_sign_of_a_time_limit_are_believed(save, episodes):
    assert endings(save(flat(episodes))) == episodes


def test_a_file_that_marks_no_ending_needs_a_time_limit(save):
    path = save(flat("3 3", "timeouts next_observations"))
    assert "pass time_limit=N if episodes have N steps, or time_limit=6 if" in refusal(path)
    assert story(read_dataset(path, time_limit=3)) == "100>101 101>102| 200>201 201>202|"
    assert endings(path, time_limit=6) == "5|"


RESETS_UNSEEN = flat("2T 3| 2T", "timeouts next_observations")
RESETS_SEEN = "100>101 101>101T 200>201 201>202| 300>301 301>301T"


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("cut", [0, 0, 0, 0, 1, 0, 0]),
        ("bad_masks", [[1.0], [1], [1], [1], [0], [1], [1]]),
        ("infos/TimeLimit.truncated", [False, False, False, False, True, False, False]),
        ("is_first", [1, 0, 1, 0, 0, 1, 0]),
        ("episode_id", [4, 4, 5, 5, 5, 6, 6]),
        ("episode_ends", [2, 5, 7]),
        ("episode_lengths", [2, 3, 2]),
        ("Terminal", [0, 0, 0, 0, 1, 0, 0]),
    ],
)
def test_an_unread_key_that_may_end_episodes(save, key, values):
    path = save(RESETS_UNSEEN | {key: np.array(values)})
    assert f"{key!r} is not read, and may mark the ends of episodes" in refusal(path)
    assert "columns={'timeouts': FLAGS}" in refusal(path)
    assert f"ignore={[key]}" in refusal(path)
    assert story(read_dataset(path, columns={"timeouts": np.arange(7) == 4})) == RESETS_SEEN
    assert story(read_dataset(path, time_limit=3)) == RESETS_SEEN
    assert endings(path, ignore=[key]) == "2T 5T"


def test_an_unread_column_of_timeouts_can_be_named(save):
    path = save(RESETS_UNSEEN | {"infos/cut": np.arange(7) == 4})
    assert "columns={'timeouts': 'infos/cut'}" in refusal(path)
    assert story(read_dataset(path, columns={"timeouts": "infos/cut"})) == RESETS_SEEN
    assert endings(path, ignore=["infos"]) == "2T 5T"


def test_timeouts_that_are_replaced_are_not_lost_in_silence(save):
    path = save(flat("3| 3| 2T", "next_observations") | {"resets": np.arange(8) == 1})
    assert "'resets' is not read" in refusal(path)
    assert "'timeouts' is not read" in refusal(path, columns={"timeouts": "resets"})


def test_a_key_that_may_call_some_terminals_time_limits(save):
    key = "infos/TimeLimit.truncated"
    path = save(flat("2T 3T 2T", "timeouts") | {key: np.arange(7) == 4})
    assert f"{key!r} is not read" in refusal(path)
    assert "terminals='ending'" in refusal(path)
    assert endings(path, columns={"timeouts": key}, terminals="ending") == "2T 3| 2T"
    assert endings(path, terminals="termination") == "2T 3T 2T"


def test_unread_keys_that_add_nothing_to_the_flags_are_not_doubted(save):
    columns = flat("2T 3| 1")
    columns |= {"masks": 1.0 - columns["terminals"], "time_out": columns["timeouts"]}
    columns |= {"is_first": [1, 0, 1, 0, 0, 1], "episode": [1, 1, 2, 2, 2, 3], "hit": np.zeros(6)}
    columns |= {"cost": np.arange(6), "terminal_observations": np.eye(6), "episode_ends": [1, 4, 5]}
    columns |= {"timeout_penalty": np.arange(6) / 7}
    assert story(read_dataset(save(columns))) == WHOLE
    del columns["episode_ends"]
    assert story(read_dataset(save(columns), rows=5)) == WHOLE.removesuffix(" 300>301|")


@pytest.mark.parametrize("without", ["", "timeouts", "next_observations"])
def test_a_column_of_costs_is_not_doubted_where_the_file_shows_its_time_limits(save, without):
    path = save(flat("2T 3| 2T", without) | {"costs": [1, 0, 0, 1, 0, 1, 1]})
    assert endings(path) in ("2T 3| 2T", "2T 2| 2T")


def test_a_column_of_successes_is_not_doubted_where_they_are_terminals(save):
    columns = flat("2T 3T 2T", "timeouts next_observations") | {"success": np.arange(7) == 4}
    assert endings(save(columns)) == "2T 3T 2T"


def test_next_observations_under_an_unknown_name(save):
    columns = flat("3T 4| 3T", "timeouts")
    columns["obs2"] = columns.pop("next_observations")
    path = save(columns | {"copy": columns["observations"], "goals": np.ones((10, 2))})
    assert "pass columns={'next_observations': 'obs2'} if it is, or ignore=['obs2']" in refusal(
        path
    )
    assert "Also" not in refusal(path)
    assert endings(path, columns={"next_observations": "obs2"}) == "3T 4| 3T"
    assert endings(path, ignore=["obs2"]) == "3T 7T"
    assert endings(path, rows=6) == "3T 2|"  # these rows have no reset that it alone shows


def visits(marks):
    """A discrete world. `0` is a row of zeros, `|` one that is also truncated, `x` any other."""
    marks = np.array([*marks])
    columns = dict.fromkeys(("observations", "actions", "rewards"), (marks == "x").astype(int))
    return columns | {"terminals": np.zeros(len(marks)), "timeouts": marks == "|"}


@pytest.mark.parametrize("zeros", [1, 2, 740])
def test_rows_of_zeros_at_the_end_may_be_unfilled_or_real(save, zeros):
    path = save(with_zeros(flat("2T 3| 1"), zeros))
    assert f"pass rows={6 + zeros} if they are real, or rows=6 to leave" in refusal(path)
    assert story(read_dataset(path, rows=6)) == WHOLE
    assert len(read_dataset(path, rows=6 + zeros)) == 6 + zeros


@pytest.mark.parametrize(
    ("marks", "says"),
    [
        ("xx0", "its last row is zeros"),
        ("0000", "pass rows=4 if they are real;"),
        ("xx00x00000000|", "its last 9 rows are zeros"),
        (("xxx" + "0" * 40) * 2, "keeps the earlier rows of zeros, which begin at row 3"),
    ],
)
def test_zeros_that_a_discrete_world_does_not_explain(save, marks, says):
    assert says in refusal(save(visits(marks)))


@pytest.mark.parametrize(
    "marks",
    ["xx0|", "x0x0", "x" + "0" * 50 + "xx", "xx00x0000000|", ("xxx" + "0" * 40 + "|") * 2],
)
def test_zeros_that_the_file_explains_are_not_doubted(save, marks):
    assert len(read_dataset(save(visits(marks)))) == len(marks[:-1].replace("|", ""))


def test_all_doubts_are_told_at_once(save):
    columns = with_zeros(flat("2T 1T 3", "next_observations") | {"cut": np.arange(6) == 3}, 9)
    assert refusal(save(columns)).count(". Also, ") == 2


EPISODES = st.lists(st.tuples(st.integers(2, 6), st.sampled_from("T|")), min_size=2, max_size=8)
MARKERS = {
    "cut": lambda rows: rows["timeouts"],
    "bad_masks": lambda rows: 1.0 - rows["timeouts"],
    "is_first": lambda rows: rows["observations"][:, 0] % 100 == 0,
    "episode_id": lambda rows: rows["observations"][:, 0] // 100,
    "episode_ends": lambda rows: 1 + np.flatnonzero(rows["terminals"] | rows["timeouts"]),
    "episode_lengths": lambda rows: np.unique(rows["rewards"] // -100, return_counts=True)[1],
    "next_states": lambda rows: rows["next_observations"],
    "obs2": lambda rows: rows["next_observations"],
}


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(EPISODES, st.sampled_from([*MARKERS]))
def test_no_pair_crosses_a_reset_that_the_file_marks_in_any_way(tmp_path_factory, episodes, key):
    recording = " ".join(f"{length}{mark}" for length, mark in episodes)
    columns = flat(recording, "timeouts next_observations") | {key: MARKERS[key](flat(recording))}
    path = write_flat(tmp_path_factory.getbasetemp() / "marked.npz", columns)
    try:
        rows = read_dataset(path)[:]
    except ValueError:
        timeouts = {"timeouts": flat(recording)["timeouts"]}
        rows = read_dataset(path, terminals="termination", columns=timeouts)[:]
    assert (rows.obs_next[:, 0] // 100 == rows.obs[:, 0] // 100).all()
