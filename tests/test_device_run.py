"""The script for a GPU lets nothing look passed that did not pass."""

import time

import pytest

from tests.devices.run import WATCHED_RULES, Part, by_reference, by_tests, by_verdict


@pytest.mark.parametrize(
    ("code", "lacks", "seconds", "outcome"),
    [
        ("pass", "", 60, "passed"),
        ("1 / 0", "", 60, "FAILED"),
        ("pass", "needs a GPU", 60, "skipped"),
        ("pass", "", 0, "UNFINISHED"),
        ("import time; time.sleep(60)", "", 0.2, "UNFINISHED"),
    ],
)
def test_a_part_passes_only_if_it_ran_to_its_end(tmp_path, code, lacks, seconds, outcome):
    part = Part("part", ["-c", code], lacks=lacks)
    assert part.run(tmp_path, None, time.monotonic() + seconds)[1] == outcome


@pytest.mark.parametrize(
    ("broken", "code", "failed", "reason", "outcome"),
    [
        (["a"], 1, ["a"], None, "passed"),
        (["a"], 2, [], "It captures a CUDA graph.", "refused"),
        (["a"], 2, [], "The script ended after 2 updates.", "FAILED"),
        (["a"], 0, [], None, "FAILED"),
        (["a"], 1, ["b"], None, "FAILED"),
        ([], 1, ["a"], "It captures a CUDA graph.", "FAILED"),
    ],
)
def test_a_graph_gets_its_true_verdict_or_a_named_refusal(broken, code, failed, reason, outcome):
    report = report_of(WATCHED_RULES, failed, incomplete=reason)
    assert by_verdict(broken, True, code, "", report)[0] == outcome


def report_of(passed, failed=(), unsupported=(), incomplete=None):
    results = [
        {"rule": rule, "outcome": outcome, "failures": [{}] if outcome == "fail" else []}
        for outcome, rules in {"pass": passed, "fail": failed, "unsupported": unsupported}.items()
        for rule in rules
    ]
    return {"results": results, "incomplete": incomplete, "protection": "none"}


def test_a_script_whose_actor_went_unjudged_does_not_pass():
    actor = {"learner.actor-ascends", "learner.actor-gradient"}
    assert by_verdict([], False, 0, "", report_of(WATCHED_RULES))[0] == "passed"
    report = report_of(WATCHED_RULES - actor, unsupported=actor)
    assert by_verdict([], False, 0, "", report) == (
        "FAILED",
        "not judged: learner.actor-ascends, learner.actor-gradient",
    )


def test_the_reference_passes_only_if_each_chapter_was_judged():
    report = report_of(["saved.twin"], unsupported=["saved.device", "dataset.rows"])
    assert by_reference(0, "", report)[0] == "passed"
    report = report_of(["buffer.fifo"], unsupported=["saved.device"])
    assert by_reference(0, "", report) == ("FAILED", "not judged: saved")


def test_tests_that_were_all_skipped_do_not_pass():
    assert by_tests(0, "30 passed, 2 skipped in 9s", None)[0] == "passed"
    assert by_tests(0, "32 skipped in 1s", None)[0] == "FAILED"
