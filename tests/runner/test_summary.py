"""What is told once, in which order, and what stays text."""

import re

import pytest
from markdown_it import MarkdownIt

from rlspec_properties.cli import main
from rlspec_properties.core.results import HINT, Failure, Level, Result
from rlspec_properties.runner.reporting import terminal
from rlspec_properties.runner.reporting.defects import defects
from rlspec_properties.runner.reporting.markdown import as_markdown
from rlspec_properties.runner.reporting.report import Report
from rlspec_properties.runner.reporting.summary import Summary
from tests.specimen import RULES

STORY = "input: a\n> first()\n> second()\n> third()\nexpected: 1\nactual:   2"


def result(subject, rule, kind=None, level=Level.MUST, known=None):
    failures = (Failure(kind, STORY, known=known),) if kind else ()
    return Result(subject, rule, level, 9, failures=failures)


def summary(results, verbose=False):
    return Summary(Report("t", {}, planned=len(results), results=results), RULES, verbose)


def told(*results):
    return [[(x.subject, x.rule) for x in defect.results] for defect in defects(results)]


def test_one_kind_is_one_defect_in_all_its_subjects_and_rules():
    same = [result(subject, rule, "off by one") for subject in "ab" for rule in "xy"]
    assert told(*same, result("b", "z", "other")) == [
        [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")],
        [("b", "z")],
    ]


def test_two_rules_are_told_apart_if_a_subject_fails_one_alone():
    results = [result("a", "x", "biased"), result("a", "y", "biased")]
    assert len(told(*results, result("b", "x", "biased"), result("b", "y"))) == 2


def test_must_comes_before_should_and_new_before_known(capfd):
    old = result("a", "buffer.ordered", "k", known="an old one")
    mild = result("a", "buffer.lossless", "l", Level.SHOULD)
    terminal.show(summary([old, mild, result("a", "buffer.fifo", "m")]), passed=False)
    labels = re.findall(r"FAIL \(\w+\)|known  ", capfd.readouterr().out)
    assert labels[:3] == ["FAIL (must)", "FAIL (should)", "known  "]


@pytest.mark.parametrize(("count", "verbose", "whole"), [(1, 0, 1), (9, 0, 0), (9, 1, 1)])
def test_many_defects_are_abridged_unless_all_is_asked_for(count, verbose, whole):
    shown = summary([result("a", rule, rule) for rule in list(RULES)[:count]], verbose)
    texts = [block.text for block in shown.blocks()]
    assert [("first()" in text, "third()" in text) for text in texts] == [(whole, True)] * count
    assert any("--verbose" in line.text for line in shown.lines()) != whole


@pytest.mark.parametrize("level", Level)
def test_an_abridged_defect_keeps_its_whole_hint(level):
    hint = f"{HINT} lacks_obs_next = ('terminated', 'truncated', 'newest')"
    failures = {rule: (Failure(rule, f"{STORY}\n{hint}"),) for rule in list(RULES)[:9]}
    shown = summary([Result("a", rule, level, 9, failures=x) for rule, x in failures.items()])
    assert [hint in block.text for block in shown.blocks()] == [True] * 9


def test_in_markdown_the_text_of_a_user_stays_text():
    odd = "<img src=x> [a](http://b) **c** `d` | &amp; @e ![f](g)\n# h\n```\n- i \x1b[2J"
    failed = Result(odd, "buffer.fifo", Level.MUST, 1, failures=(Failure(odd, odd),))
    results = [failed, result(odd, "buffer.ordered", "k", known=odd)]
    results.append(Result("b", "buffer.fifo", Level.MUST, remark=odd))
    page = MarkdownIt().render(as_markdown(odd, [odd], summary(results)))
    assert set(re.findall(r"<(\w+)", page)) == {
        "h2",
        "h3",
        "p",
        "strong",
        "ul",
        "li",
        "pre",
        "code",
    }
    assert (page.count("**c**"), "\x1b" in page) == (7, False)


def test_markdown_is_written_beside_the_report_and_replaces_its_own_kind(check, tmp_path):
    for target, verdict in (("NewestFirst", "1 of 1 checks fail"), ("Sound", "Nothing fails")):
        check(target, "--only", "buffer.ordered", "--markdown", tmp_path / "summary.md")
        assert f"**{verdict} the run.**" in (tmp_path / "summary.md").read_text()


def test_progress_is_counted_in_a_log_and_on_a_terminal(capfd, monkeypatch):
    for shown in ("checked 20 of 40, 20 failing", "40/40"):
        with terminal.progress(40) as ended:
            for _ in range(40):
                ended(result("a", "x", "k"))
        assert shown in capfd.readouterr().err
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")


def test_the_version_is_printed(capfd):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert re.fullmatch(r"rlspec \d\S+\n", capfd.readouterr().out)
