import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from rlspec_properties.cli import main
from rlspec_properties.core.verdicts import CannotStart
from rlspec_properties.runner.reporting import files
from rlspec_properties.runner.reporting.markdown import MARK
from tests.specimen import ROOT

ORDERED = ("--only", "buffer.ordered")


OTHER_FILES = {
    "a.hdf5": b"\x89HDF\r\n\x1a\n\0",
    "mine.py": b"format = 1\nimport os",
    "__init__.py": b"",
    "config.json": b'{"format": 1, "results": []}',
    "list.json": b'["format", "target", "results"]',
    "deep.json": b"[" * 100_000,
    "settings.toml": b"format = 1\nlr = 0.1",
    "notes.txt": b"# only a comment",
    "annotated.md": b"<!-- rlspec summary -->\n\n```text\npython\n```\n\nMy notes.\n",
}


@pytest.mark.parametrize("flag", ["--json", "--write-known", "--markdown"])
@pytest.mark.parametrize("command", ["check ref", "data b.hdf5", "watch b.hdf5"])
def test_no_command_replaces_another_kind_of_file(tmp_path, monkeypatch, capfd, command, flag):
    monkeypatch.chdir(tmp_path)
    Path("b.hdf5").touch()
    for name, content in OTHER_FILES.items():
        Path(name).write_bytes(content)
        Path(f"{name}.link").symlink_to(name)
        for given in (name, f"{name}.link"):
            assert main([command.split()[0], flag, given, command.split()[1]]) == 2
            assert "will not write over" in capfd.readouterr().err
        assert Path(name).read_bytes() == content


def test_a_file_is_replaced_by_its_own_kind_alone(tmp_path):
    for name, own, other in [
        ("report-format-1.json", files.REPORT, files.KNOWN),
        ("known-format-1.toml", files.KNOWN, files.REPORT),
    ]:
        path = Path(shutil.copy(ROOT / "tests/data" / name, tmp_path))
        with pytest.raises(CannotStart, match=f"it is not {other.name}"):
            files.write(path, other, "new")
        files.write(path, own, "new")
        assert path.read_text() == "new"


@pytest.mark.parametrize("flag", ["--known", "--write-known"])
def test_the_report_does_not_replace_the_known_file(check, tmp_path, flag):
    known = tmp_path / "known.toml"
    known.write_text("format = 1\n")
    run = check("Sound", *ORDERED, flag, known, "--json", tmp_path / "." / known.name)
    assert (run.code, known.read_text()) == (2, "format = 1\n")


def test_a_link_is_written_through_and_the_mode_is_kept(tmp_path):
    real, link = tmp_path / "real.json", tmp_path / "link.json"
    real.touch(0o640)
    link.symlink_to(real)
    files.require_writable(link)
    files.write(link, files.REPORT, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o640,
    )


def test_a_pipe_is_written_into(check, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    assert check("Sound", *ORDERED, "--json", pipe).code == 0
    assert json.loads(os.read(reader, 65536))["format"] == 1
    assert stat.S_ISFIFO(pipe.stat().st_mode)
    os.close(reader)


@pytest.fixture
def job_page(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "page"))
    return tmp_path / "page"


def test_the_page_of_a_github_job_is_appended_to_and_any_other_replaced(check, job_page):
    job_page.write_text("Built in 3 s")
    for page in (job_page, other := job_page.with_name("summary.md")):
        assert check("Sound", *ORDERED, "--markdown", page).code == 0
        assert check("NewestFirst", *ORDERED, "--markdown", page).code == 1
    built, first, second = job_page.read_text().split(MARK)
    assert (built, MARK + second) == ("Built in 3 s\n\n", other.read_text())
    assert "Nothing fails the run" in first


@pytest.mark.parametrize(("room", "has_verdict"), [(500, True), (20, False)])
def test_that_page_stays_within_what_github_shows(check, job_page, room, has_verdict):
    job_page.write_text(earlier := "é" * ((2**20 - room) // 2), "utf-8")
    assert check("NewestFirst", *ORDERED, "--markdown", job_page).code == 1
    assert job_page.stat().st_size <= 2**20
    added = job_page.read_text("utf-8").removeprefix(earlier)
    assert ("checks fail the run" in added, "does not fit" in added) == (has_verdict, has_verdict)
    assert "é" not in added


def test_a_place_that_cannot_be_written_is_refused_with_its_cause(tmp_path, monkeypatch):
    with pytest.raises(CannotStart, match="it is a folder"):
        files.require_writable(tmp_path)

    def closed_folder(path, **options):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", closed_folder)  # the superuser may search any folder
        with pytest.raises(CannotStart, match="Permission denied"):
            files.require_writable(tmp_path / "report.json")


def test_a_report_that_cannot_be_finished_leaves_the_old_one(check, tmp_path, monkeypatch):
    old = check("Sound", *ORDERED).report

    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    run = check("NewestFirst", *ORDERED)
    assert (run.code, run.report) == (2, old)
    assert [file.name for file in tmp_path.iterdir()] == ["report.json"]
