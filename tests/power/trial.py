"""Running the rules on a changed copy of a package."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from rlspec_properties.core.verdicts import CannotStart
from rlspec_properties.runner.harness import Harness
from rlspec_properties.runner.known import apply_known, excused, read_known
from rlspec_properties.runner.planning import Check
from rlspec_properties.runner.premises import settle
from rlspec_properties.runner.processes import start_server
from rlspec_properties.runner.settings import Settings, jobs_for
from tests.specimen import RULES

KNOWN = Path(__file__).parents[1] / "known"


@dataclass(frozen=True)
class Trial:
    """`file`, a path under site-packages, holds `source`. `only` orders the rules to try."""

    target: str
    file: str
    source: str
    only: tuple[str, ...]
    device: str = "cpu"


def installed(file):
    package, _, rest = file.partition("/")
    return Path(find_spec(package).origin).parent / rest


def known_of(target, harness):
    file = KNOWN / f"{target}.toml"
    return read_known(file, RULES, harness.loaded.bindings) if file.exists() else []


def run_all(trials):
    """For each trial: the first rule and outcome that the unchanged package lacks, or None."""
    start_server("torch._dynamo")  # it imports what is slow, and no package that a trial changes
    with ThreadPoolExecutor(jobs_for(None)) as pool:
        yield from pool.map(_run, trials)


def _run(trial):
    settings = Settings.of(trial.device, 0, None)
    settings = replace(settings, shrink=False, first_only=trial.target == "ref")
    with TemporaryDirectory() as folder:
        package = trial.file.partition("/")[0]
        shutil.copytree(installed(package), Path(folder, package))
        Path(folder, trial.file).write_text(trial.source, encoding="utf-8")
        try:
            with Harness(trial.target, settings, first_on_path=[folder]) as harness:
                assert any(folder in place for place in harness.loaded.sources.values())
                return _first_failure(trial, harness)
        except CannotStart:
            return "unimportable"


def _first_failure(trial, harness):
    known, results = known_of(trial.target, harness), []
    checks = dict.fromkeys(
        Check(subject, rule)
        for prefix in trial.only
        for subject, rules in harness.loaded.bindings.items()
        for rule in rules
        if rule.startswith(prefix)
    )

    def verdict(candidates):
        judged = (apply_known(result, known, trial.device) for result in candidates)
        new = (each for each in judged if each.outcome in ("fail", "variant", "error"))
        return next((f"{each.rule} {each.outcome}" for each in new), None)

    for result in harness.run(list(checks)):
        results.append(result)
        if found := verdict([result]):
            return found
    return verdict(settle(results, excused(known, results, trial.device)))
