import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from rlspec_properties.rules import RULES

from rlspec_properties import targets
from rlspec_properties.cli import main

ROOT = Path(__file__).parents[1]
ORDERED = ("--only", "buffer.ordered")


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=False, **options
    )


def test_help_imports_no_torch():
    done = python("-X", "importtime", "-m", "rlspec_properties", "check", "--help")
    assert "--known FILE" in done.stdout
    assert "torch" not in done.stderr


def test_rules_lists_all_and_explains_one(capfd):
    assert main(["rules"]) == 0
    listing = capfd.readouterr().out
    assert all(f"{rule.id} ({rule.level})" in listing for rule in RULES.values())
    assert main(["rules", "buffer.ordered"]) == 0
    assert "Source: Tianshou" in capfd.readouterr().out


def test_a_failure_shows_requirement_smallest_input_expected_and_actual(check):
    run = check("NewestFirst", *ORDERED)
    assert run.code == 1
    for part in (
        "oldest first",
        "input: capacity 2; add 2 rows\n",
        "expected: rows [0, 1]",
        "actual:   rows [1, 0]",
    ):
        assert part in run.out
    assert "checking NewestFirst" in run.err


def test_the_report_keeps_every_field_of_format_1(check):
    stored = json.loads((ROOT / "tests/data/report-format-1.json").read_text())
    report = check("NewestFirst", *ORDERED).report
    assert report["format"] == 1
    assert report.keys() >= stored.keys()
    assert report["results"][0].keys() >= stored["results"][0].keys()


def test_a_stored_repro_script_still_runs():
    (result,) = json.loads((ROOT / "tests/data/report-format-1.json").read_text())["results"]
    done = python("-c", result["repro"], cwd=ROOT)
    assert (done.returncode, done.stdout.partition("\n")[0]) == (
        1,
        "fail: buffer.ordered on NewestFirst",
    )


def test_a_repro_script_fails_until_the_fault_is_mended(check, tmp_path):
    source, file = (ROOT / "tests/adapters.py").read_text(), tmp_path / "it's mine.py"
    file.write_text(source)
    (result,) = check(f"{file}:NewestFirst", *ORDERED).report["results"]
    assert python("-B", "-c", result["repro"], cwd="/").returncode == 1
    file.write_text(source.replace("self.rows.reverse()", "pass"))
    assert python("-B", "-c", result["repro"], cwd="/").returncode == 0


def test_the_same_seed_gives_the_same_report(check):
    first, second = (check("BOTH", *ORDERED, "--seed", 3).report for _ in range(2))
    assert first == second
    assert [result["outcome"] for result in first["results"]] == ["pass", "fail"]


def test_a_should_fails_the_run_only_if_strict(check):
    arguments = "tests.specimens.buffers:WidensActions", "--only", "buffer.dtypes"
    assert (check(*arguments).code, check(*arguments, "--strict").code) == (0, 1)


def test_a_variant_fails_the_run_only_if_strict(check):
    arguments = "tests.specimens.learners:NeverClamps", "--only", "td3.target-clamp"
    assert "It matches if the target action is not clamped." in check(*arguments).out
    assert (check(*arguments).code, check(*arguments, "--strict").code) == (0, 1)


def test_a_run_that_checks_nothing_exits_with_2(check):
    run = check("Declines", *ORDERED)
    assert (run.code, "not today" in run.out) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tianshu"], "did you mean 'tianshou'?"),
        (["ref", "--only", "bufer"], "did you mean 'buffer'?"),
        (["ref", "--device", "gpu"], "unknown device"),
        (["ref", "--examples", "0"], "examples must be"),
        (["ref", "--json", "/no/such/folder/x.json"], "cannot write"),
        (["Suond"], "did you mean 'Sound'?"),
        (["Sound", "--only", "td3"], "none of these rules"),
        (["Incomplete"], "must also define: __init__, __len__, add, sample"),
        (["MisspeltName"], "did you mean 'replacement'?"),
        (["MisspeltValue"], "seeding must be one of"),
        (["NoTuple"], "by_reference must be a tuple"),
        (["nowhere.py:Name"], "there is no file"),
        (["nowhere:Name"], "No module named 'nowhere'"),
        (["pathlib:Path"], "is no adapter"),
        (["math:pi"], "must be a class"),
        pytest.param(
            ["ref", "--device", "cuda"],
            "no CUDA device",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_a_run_that_cannot_start_says_why_in_one_line(check, arguments, message):
    run = check(*arguments)
    assert (run.code, run.out, run.err.count("\n"), run.report) == (2, "", 1, None)
    assert message in run.err


def test_a_missing_library_gets_its_install_command(check, monkeypatch):
    monkeypatch.setitem(targets.LIBRARIES, "sb3", {"not_there": "stable-baselines3"})
    assert "pip install stable-baselines3" in check("sb3").err


def test_an_interrupted_run_shows_and_saves_what_it_has(check):
    run = check("Interrupted", "--only", "buffer.empty", "--only", "buffer.ordered")
    assert (run.code, run.report["interrupted"]) == (130, True)
    assert "Interrupted after 0 of 2 checks" in run.out
    run = check("SECOND_IS_INTERRUPTED", *ORDERED)
    assert run.outcomes() == {("first", "buffer.ordered"): "fail"}
    assert "FAIL (must) buffer.ordered" in run.out


def test_a_report_that_cannot_be_finished_leaves_the_old_one(check, tmp_path, monkeypatch):
    old = check("Sound", *ORDERED).report

    def fill_the_disk(path, text, **options):
        path.write_bytes(b"{")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    run = check("NewestFirst", *ORDERED)
    assert (run.code, run.report) == (2, old)
    assert [file.name for file in tmp_path.iterdir()] == ["report.json"]
