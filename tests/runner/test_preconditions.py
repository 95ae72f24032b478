"""A failure that a run saw is never lost."""

import re

import pytest

from rlspec_properties.adapters import ref
from rlspec_properties.core.results import Failure, Level, Origin, Result
from rlspec_properties.runner.known.entries import Known, Reach, apply_known
from rlspec_properties.runner.known.pinning import pinned_text
from rlspec_properties.runner.planning import Check
from rlspec_properties.runner.preconditions import settle
from rlspec_properties.runner.reporting.defects import defects
from rlspec_properties.testing import conformance_tests
from tests.adapters import ListBuffer
from tests.specimen import RULES

HERE = "tests.runner.test_preconditions"


class Engine:
    def step(self):
        raise RuntimeError("broken")


class NeverUpdates(ref.TD3):
    def update(self, times):
        Engine().step()


class NeverAdds(ref.Buffer):
    def add(self, row):
        Engine().step()


class RaisesWhenLarge(ListBuffer):
    def sample(self, count):
        assert len(self) <= 1000
        return super().sample(count)


class MisalignsInBulk(ref.Buffer):
    def extend(self, rows):
        super().extend({**rows, "act": rows["act"][::-1]})


def result(rule, level=Level.MUST, failure=None, hidden=None, subject="one"):
    failures = (Failure(failure, ""),) if failure else ()
    seen = (Failure(hidden, "", origin=Origin.PRECONDITION),) if hidden else ()
    return Result(subject, rule, level, 1, failures=failures, hidden=seen)


def outcomes(*results):
    return [each.outcome for each in settle(results)]


def test_a_precondition_is_reported_once_unless_another_rule_has_its_whole_kind():
    hiding = result("a", hidden="wrong rows: len")
    assert outcomes(hiding, result("b", failure="wrong rows: len")) == ["pass", "fail"]
    assert outcomes(hiding, result("b", failure="wrong rows: sample")) == ["fail", "fail"]
    assert outcomes(hiding, result("b", hidden="wrong rows: len")) == ["fail", "pass"]
    assert outcomes(hiding, result("b", failure="wrong rows: len", subject="two")) == ["fail"] * 2


@pytest.mark.parametrize(
    ("entry", "outcome"),
    [
        (Known("b", "why", kinds=("wrong rows: len",)), "known"),
        (Known("b", "why", preconditions=("wrong rows: len",)), "known"),
        (Known("b", "why", kinds=("wrong rows: sample",)), "fail"),
        (Known("b", "why"), "fail"),
    ],
)
def test_a_pinned_kind_covers_a_precondition_under_any_rule(entry, outcome):
    (settled,) = settle([result("a", hidden="wrong rows: len")])
    assert apply_known(settled, [entry], "cpu").outcome == outcome


def test_a_pinned_precondition_is_never_stale_and_covers_no_failure_of_the_rule_itself():
    entries = [Known("a", "why", preconditions=("wrong rows: len",))]
    assert not apply_known(result("a"), entries, "cpu").fails_the_run(strict=True)
    assert apply_known(result("a", failure="wrong rows: len"), entries, "cpu").outcome == "fail"


def test_a_should_neither_excuses_a_precondition_nor_softens_its_own():
    soft = result("b", Level.SHOULD, failure="add raised")
    assert outcomes(result("a", hidden="add raised"), soft) == ["fail", "fail"]
    (settled,) = settle([result("a", Level.SHOULD, hidden="add raised")])
    assert settled.fails_the_run(strict=False)


def test_a_learner_that_always_raises_fails_a_rule_that_only_builds_on_that(check):
    run = check(f"{HERE}:NeverUpdates", "--only", "td3.target")
    assert (run.code, "RuntimeError: broken" in run.out) == (1, True)


def test_a_sampler_that_raises_once_it_is_large_fails(check):
    run = check(f"{HERE}:RaisesWhenLarge", "--only", "buffer.sample-rows")
    assert (run.code, "AssertionError" in run.out) == (1, True)


def test_a_rule_has_one_verdict_whichever_rules_are_chosen(check):
    target, chosen = f"{HERE}:MisalignsInBulk", ("--only", "buffer.sample-rows")
    for run in (check(target, *chosen), check(target, *chosen, "--only", "buffer.bulk")):
        assert (run.code, run.result("buffer.sample-rows")["outcome"]) == (1, "pass")
        assert re.findall(r"^FAIL \(must\) (\S+)", run.out, re.MULTILINE) == ["buffer.bulk"]


def test_in_pytest_a_failure_has_the_name_of_its_rule_though_that_is_not_chosen():
    def run(*only):
        test = conformance_tests(MisalignsInBulk, only=only, examples=2)
        test(Check("MisalignsInBulk", "buffer.sample-rows"))

    run("buffer.sample-rows", "buffer.bulk")
    with pytest.raises(pytest.fail.Exception, match=r"^fail: buffer\.bulk \(must\)"):
        run("buffer.sample-rows")


def test_a_failure_that_no_rule_has_as_its_own_is_called_a_precondition():
    (defect,) = defects(settle([result("buffer.lossless", hidden="add raised")]))
    rule = RULES["buffer.lossless"]
    assert defect.title == "a precondition of buffer.lossless  one"
    assert rule.requirement not in [*defect.in_full(rule, None), *defect.in_brief(rule)]


def test_what_got_in_the_way_of_a_chosen_rule_is_pinned_under_its_own(check, tmp_path):
    known, arguments = tmp_path / "known.toml", (f"{HERE}:NeverAdds", "--only", "buffer.flags")
    check(*arguments, "--write-known", known)
    assert 'rule = "buffer.fifo"' in known.read_text()
    assert check(*arguments, "--known", known).code == 0


def test_a_stored_pin_of_a_precondition_covers_the_failure_under_its_own_rule(check, tmp_path):
    (known := tmp_path / "known.toml").write_text(
        'format = 1\n[[known]]\nrule = "buffer.flags"\nreason = "why"\n'
        'preconditions = ["add raised RuntimeError"]'
    )
    run = check(f"{HERE}:NeverAdds", "--only", "buffer.flags", "--known", known)
    assert (run.code, run.result("buffer.fifo")["outcome"]) == (0, "known")


def test_a_failure_that_no_rule_has_as_its_own_is_pinned_as_a_precondition():
    text = pinned_text(
        "", [], settle([result("a", hidden="add raised")]), "cpu", {"one": ["a"]}, Reach()
    )
    assert 'preconditions = ["add raised"]' in text
