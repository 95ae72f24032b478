"""`--dataset`: the script finds the probe's rows at the path of its own file."""

import numpy as np
import pytest

from rlspec_properties.chapters.dataset import cases, files
from rlspec_properties.watch.files import protection
from rlspec_properties.watch.plan import Plan
from rlspec_properties.watch.probe.dataset_file import DatasetFile
from tests.dataset_files import flat, write_d3rlpy, write_flat, write_minari_of

h5py = pytest.importorskip("h5py")


def save(path, terminates=True, truncates=True):
    """Episodes of 30 steps, of which every other terminates."""
    chance, rows = np.random.default_rng(0), np.arange(1, 301)
    terminals = (rows % 60 == 0) & terminates
    timeouts = (rows % 30 == 0) & ~terminals & truncates
    obs = chance.normal(size=(301, 17))
    columns = {"observations": obs[:-1], "next_observations": obs[1:]}
    columns |= {"actions": chance.uniform(-1, 1, (300, 3)), "rewards": chance.random((300, 1))}
    columns |= {"terminals": terminals.astype(np.float32), "timeouts": timeouts}
    columns |= {"masks": 1.0 - terminals, "episode": rows // 30, "metadata/scale": np.array(3)}
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **columns)
    else:
        with h5py.File(path, "w") as file:
            file.update(columns)
            file.attrs["author"] = "a"
    return path.read_bytes()


@pytest.fixture
def in_a_copy(monkeypatch, forked):
    """A fork enters no mounts, so it needs a kind of protection that has none."""
    monkeypatch.setattr(protection, "KINDS", ("landlock",))


@pytest.mark.parametrize("kind", ["overlay", "read-only", "landlock"])
def test_under_each_protection_the_file_is_read_and_stays_as_it_is(
    watch, folder, monkeypatch, kind
):
    monkeypatch.setattr(protection, "KINDS", (kind,))
    before = save(path := folder.parent / "data" / "rows.hdf5")
    run = watch(f"--dataset {path} from_file.py --data={path} limit-is-done")
    assert run.kinds == {("train.truncation", "takes a time limit for a termination")}, run.out
    assert "a time limit of 30 stood in for rows.hdf5" in run.words
    assert path.read_bytes() == before


@pytest.mark.parametrize("line", ["a.npz", "a.hdf5 masks", "data/a.npz hard-coded-size"])
def test_a_sound_script_passes(watch, folder, in_a_copy, line):
    save(folder / (name := line.split()[0]))
    run = watch(f"--strict --dataset {name} from_file.py {line}")
    assert run.code == 0, run.out
    assert run.passed("train") >= {"transitions", "termination", "truncation", "action"}


@pytest.mark.parametrize(
    ("lacks", "line", "rule"),
    [("terminates", "masks", "termination"), ("truncates", "limit-is-done", "truncation")],
)
def test_an_ending_that_the_file_lacks_is_not_judged(watch, folder, in_a_copy, lacks, line, rule):
    save(folder / "a.npz", **{lacks: False})
    run = watch(f"--strict --dataset a.npz from_file.py a.npz {line}")
    assert (run.code, run.outcome(f"train.{rule}")) == (0, "unsupported"), run.out


@pytest.mark.parametrize("name", ["store/tiny-v0", "tiny-v0"])
def test_a_minari_folder_or_id(watch, folder, in_a_copy, monkeypatch, name):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", "store")
    (store := folder / "store").mkdir()
    files.write(cases.DatasetFile(((9, "terminated"), (12, "truncated")), "minari"), store)
    run = watch(f"--strict --dataset {name} from_file.py store/tiny-v0")
    assert (run.code, run.outcome("train.truncation")) == (0, "pass"), run.out


@pytest.mark.parametrize(("parts", "fault"), [(1, ""), (2, ""), (1, "never-done")])
def test_a_d3rlpy_dump(watch, folder, in_a_copy, parts, fault):
    pytest.importorskip("d3rlpy")
    obs = np.random.default_rng(0).normal(size=(2, 21, 17))
    write_d3rlpy(folder / "a.h5", "9T 12|", observations=obs[0] if parts == 1 else [*obs])
    run = watch(f"--strict --dataset a.h5 from_d3rlpy.py a.h5 {fault}")
    assert run.outcome("train.termination") == ("fail" if fault else "pass"), run.out
    assert (run.code, run.outcome("train.truncation")) == (bool(fault), "pass"), run.out


def test_the_probe_has_time_limits_under_the_files_own_spelling(tmp_path):
    columns = flat("9T 12| 12|", "next_observations")
    columns |= {"Obs/at": columns.pop("observations"), "Obs/task": [b"go", b"on", b"up"] * 11}
    columns["time_outs"] = columns.pop("timeouts")
    place = DatasetFile.read(write_flat(tmp_path / "a.h5", columns)).write(tmp_path, Plan())
    with h5py.File(place) as file:
        ends = np.flatnonzero(file["time_outs"][:] | file["terminals"][:])
        assert {*np.diff(ends, prepend=-1)[file["time_outs"][ends]]} == {12}
        assert file["Obs/task"][:].tolist() == [b"go"] * len(file["Obs/at"])


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_the_probe_keeps_minaris_text_and_tuples(tmp_path, storage):
    minari = pytest.importorskip("minari.dataset.minari_storage")
    from gymnasium.spaces import Box, Dict, Text, Tuple

    space = Dict(pair=Tuple([Box(-1, 1, (3,))] * 2), task=Text(9))
    seen = {"pair": (np.zeros((10, 3), np.float32),) * 2, "task": ["go"] * 10}
    real = write_minari_of(tmp_path / "real", space, seen, storage)
    place = DatasetFile.read(real).write(tmp_path, Plan())
    (episode,) = minari.MinariStorage.read(place).get_episodes([0])
    (_, second), task = episode["observations"]["pair"], episode["observations"]["task"]
    assert (task, second.any()) == (["go"] * len(second), True)


def test_without_the_option_the_learner_is_judged_and_the_option_is_named(watch, folder, forked):
    save(folder / "a.npz")
    run = watch("from_file.py a.npz")
    assert (run.code, "critic-range" in run.passed("learner")) == (2, True)
    assert "pass --dataset PATH" in run.words


@pytest.mark.parametrize(
    ("name", "words"), [("absent.npz", "No such file"), ("notes.txt", "not HDF5 or npz")]
)
def test_a_file_that_is_no_dataset_is_refused_before_the_script_runs(watch, folder, name, words):
    (folder / "notes.txt").write_text("notes")
    run = watch(f"--dataset {name} from_file.py")
    assert (run.code, run.out, words in run.err) == (2, "", True)
