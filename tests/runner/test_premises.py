"""A failure that a run saw is never lost."""

from rlspec_properties.adapters import ref
from rlspec_properties.core.results import Failure, Level, Origin, Result
from rlspec_properties.runner.premises import settle
from tests.adapters import ListBuffer

HERE = "tests.runner.test_premises"


class Engine:
    def step(self):
        raise RuntimeError("broken")


class NeverUpdates(ref.TD3):
    def update(self, times):
        Engine().step()


class RaisesWhenLarge(ListBuffer):
    def sample(self, count):
        assert len(self) <= 1000
        return super().sample(count)


def result(rule, level=Level.MUST, failure=None, hidden=None, subject="one"):
    failures = (Failure(failure, ""),) if failure else ()
    premises = (Failure(hidden, "", origin=Origin.PREMISE),) if hidden else ()
    return Result(subject, rule, level, 1, failures=failures, hidden=premises)


def outcomes(*results, excused=()):
    return [each.outcome for each in settle(results, excused)]


def test_a_premise_is_reported_once_unless_another_rule_has_its_topic():
    hiding = result("a", hidden="wrong rows: len")
    assert outcomes(hiding, result("b", failure="wrong rows: sample")) == ["pass", "fail"]
    assert outcomes(hiding, result("b", failure="wrong rew: sample")) == ["fail", "fail"]
    assert outcomes(hiding, result("b", hidden="wrong rows: len")) == ["fail", "pass"]
    assert outcomes(hiding, result("b", failure="wrong rows", subject="two")) == ["fail", "fail"]
    assert outcomes(hiding, excused={("one", "wrong rows")}) == ["pass"]


def test_a_should_neither_excuses_a_premise_nor_softens_its_own():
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


def test_a_premise_that_is_pinned_under_another_rule_stays_known(check, tmp_path):
    known, target = tmp_path / "known.toml", f"{HERE}:NeverUpdates"
    check(target, "--only", "td3.critic-step", "--write-known", known)
    run = check(target, "--only", "td3.target", "--known", known)
    assert run.result("td3.target")["hidden"] == ["update raised RuntimeError"]
    assert run.code != 1
