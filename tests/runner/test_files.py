import json
import os
import stat
from pathlib import Path

import pytest

from rlspec_properties.core.verdicts import CannotStart
from rlspec_properties.runner import files
from tests.specimen import ROOT

ORDERED = ("--only", "buffer.ordered")


@pytest.mark.parametrize("flag", ["--json", "--write-known"])
def test_the_adapter_is_never_written_over(check, tmp_path, flag):
    source, file = (ROOT / "tests/adapters.py").read_text(), tmp_path / "mine.py"
    file.write_text(source)
    (tmp_path / "link").symlink_to(file)
    (tmp_path / "twin").hardlink_to(file)
    for name in ("mine.py", "link", "twin"):
        run = check(f"{file}:Sound", *ORDERED, flag, tmp_path / name)
        assert (run.code, "will not write over" in run.err) == (2, True)
    assert file.read_text() == source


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
    files.write(link, "new")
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

    def fill_the_disk(path, text, **options):
        path.write_bytes(b"{")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    run = check("NewestFirst", *ORDERED)
    assert (run.code, run.report) == (2, old)
    assert [file.name for file in tmp_path.iterdir()] == ["report.json"]
