"""A pass that `--write-known` recorded must go on being checked."""

import re
import tomllib

import pytest

from rlspec_properties import BufferAdapter
from tests.adapters import Declines, Sound

ONLY = "--only", "buffer.ordered", "--only", "buffer.fifo"
HERE = "tests.runner.test_passes"


class Unordered(Sound):
    ordered = BufferAdapter.ordered


BEFORE = {"mine": Sound, "other": Sound}
LOST_METHOD, DECLINING = {**BEFORE, "mine": Unordered}, {**BEFORE, "mine": Declines}
LOST_SUBJECT = {"other": Sound}


@pytest.fixture
def known(check, tmp_path):
    check(f"{HERE}:BEFORE", *ONLY, "--write-known", path := tmp_path / "known.toml")
    return path


@pytest.mark.parametrize("target", ["LOST_METHOD", "DECLINING", "LOST_SUBJECT"])
def test_a_pass_that_is_lost_fails_the_run_until_the_user_removes_it(check, known, target):
    run = check(f"{HERE}:{target}", *ONLY, "--known", known)
    assert (run.code, run.outcomes()["mine", "buffer.ordered"]) == (1, "unsupported")
    assert "recorded as a pass, but it is no longer checked" in run.words
    before = known.read_text()
    run = check(f"{HERE}:{target}", *ONLY, "--write-known", known)
    assert known.read_text() == before
    assert "recorded passes that this run could not check" in run.words
    known.write_text(re.sub(r'(?s)(subject = "mine"\nrules = ).*?]', r"\1[]", before))
    assert check(f"{HERE}:{target}", *ONLY, "--known", known).code == 0


def test_what_a_run_leaves_out_is_neither_missed_nor_forgotten(check, known):
    before = known.read_text()
    assert tomllib.loads(before)["passed"][0]["rules"] == ["buffer.fifo", "buffer.ordered"]
    for part in (("--only", "buffer.fifo"), (*ONLY, "--subject", "other")):
        files = "--known", known, "--write-known", known
        assert check(f"{HERE}:LOST_METHOD", *part, *files).code == 0
        assert known.read_text() == before


def test_the_passes_of_another_device_are_its_own(check, known):
    known.write_text(known.read_text().replace('"mine"', '"mine"\ndevice = "cuda"'))
    assert check(f"{HERE}:LOST_METHOD", *ONLY, "--known", known).code == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("buffer.fifo", "buffer.fofo", "did you mean 'buffer.fifo'"),
        ("rules", "rule", "unknown key 'rule'"),
        ('"mine"', "1", "it needs subject"),
    ],
)
def test_a_mistyped_entry_is_refused(check, known, old, new, words):
    known.write_text(known.read_text().replace(old, new))
    run = check(f"{HERE}:BEFORE", *ONLY, "--known", known)
    assert (run.code, words in run.err) == (2, True)
