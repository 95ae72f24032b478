"""Run the rules on each mutant of the reference, and the unit tests on each that they let through.

What survives both must be listed in `equivalents.toml`. Arguments pick modules, such as `td3`.
Verdicts are kept in `build/mutation`, so that a run resumes; remove that folder to measure afresh.
"""

import json
import os
import sys
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest

from rlspec_properties.runner.planning import Check
from rlspec_properties.runner.processes import FORKS, start_server
from rlspec_properties.runner.settings import Settings, jobs_for
from tests.power import reach
from tests.power.mutants import mutants
from tests.power.trial import Trial, changed_copy, installed, run

KEPT = Path("build/mutation")
SETTINGS = Settings(examples=10, timeout=30, shrink=False, first_only=True)
TEST_SECONDS = 180
FAILED = pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED  # the second on import

# The rules that are about each module, the likeliest to fail first.
BATCH = ("batch.values", "batch.dtype", "batch.inplace-shares", "batch")
BUFFER = ("buffer.ordered", "buffer.bulk", "saved", "buffer")
LEARNER = ("td3.trajectory", "td3.resume", "td3bc", "offline", "td3.")
PRIORITY = ("priority", "saved", "buffer.ordered", "buffer.indices")
RULES = {
    "leaves": BATCH,
    "batch": (*BATCH, "buffer.ordered", "buffer.bulk", "buffer.extra-columns", "offline.once"),
    "conversion": BATCH,
    "columns": BUFFER,
    "buffer": (*BUFFER, "returns", "sequence"),
    "vector": ("vector", *BUFFER, "sequence"),
    "prioritized": PRIORITY,
    "masses": PRIORITY,
    "sequences": ("sequence",),
    "returns": ("returns",),
    "settings": ("buffer.fifo", "returns.n-step", "td3.trajectory", "td3.critic-step", "saved"),
    "normalization": ("td3bc", "td3.resume"),
    "td3bc": ("td3bc", "td3.resume", "offline"),
    "datasets": ("dataset",),
}


def kept(name, make):
    file = KEPT / f"{name}.json"
    if not file.exists():
        file.write_text(json.dumps(make()))
    return json.loads(file.read_text())


def reaching(by_line, mutant):
    lines = by_line.get(mutant.file, {})
    numbers = lines if mutant.runs_on_import else map(str, mutant.lines)
    return sorted({each for line in numbers for each in lines.get(line, ())})


def by_rules(mutant, by_line, seconds):
    """Each rule runs on the quickest subject that takes it through the changed line."""
    quickest = {}
    for check in sorted(reaching(by_line, mutant), key=seconds.get):
        subject, _, rule = check.rpartition(" ")
        quickest.setdefault(rule, Check(subject, rule))
    prefixes = RULES.get(mutant.module.partition(".")[0], LEARNER)
    checks = [quickest[rule] for prefix in prefixes for rule in quickest if rule.startswith(prefix)]
    return run(Trial("ref", mutant.file, mutant.source), SETTINGS, checks) if checks else None


def by_tests(mutant, by_line):
    """The files go in the order of how much of the mutant's module they run."""
    lines = by_line.get(mutant.file, {}).values()
    shares = Counter(file for tests in lines for file in {each.split("::")[0] for each in tests})
    tests = set(reaching(by_line, mutant))
    files = [
        file for file, _ in shares.most_common() if any(each.startswith(file) for each in tests)
    ]
    with changed_copy(mutant.file, mutant.source) as folder:
        process = FORKS.Process(target=run_tests, args=(folder, files, tests))
        process.start()
        process.join(TEST_SECONDS)
        process.kill()
    return process.exitcode != 0


def run_tests(folder, files, tests):
    class Chosen:
        def pytest_collection_modifyitems(self, items):
            items[:] = [item for item in items if item.nodeid in tests]

    sys.path.insert(0, folder)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    options = "-xq", "--tb=no", "--assert=plain", "-pno:cacheprovider", f"--basetemp={folder}/t"
    os._exit(any(pytest.main([*options, file], [Chosen()]) in FAILED for file in files))


def main(words):
    KEPT.mkdir(parents=True, exist_ok=True)
    start_server("torch._dynamo", "pytest", "minari", "tests.power.mutation")
    checks_by_line, seconds = kept("checks", lambda: reach.of_checks(SETTINGS))
    tests_by_line = kept("tests", reach.of_tests)
    listed = tomllib.loads(Path(__file__).with_name("equivalents.toml").read_text("utf-8"))
    equivalent = {name for group in listed["group"] for name in group["mutants"]}

    def judge(mutant):
        key = sha256(mutant.source.encode()).hexdigest()[:16]
        if verdict := kept(f"{key}-rules", lambda: by_rules(mutant, checks_by_line, seconds)):
            return "rules", verdict, mutant
        killed = KEPT / f"{key}-tests"
        if killed.exists() or by_tests(mutant, tests_by_line):
            killed.touch()
            return "tests", "unit tests", mutant
        fate = "equivalent" if mutant.name in equivalent else "ALIVE"
        return fate, fate, mutant

    tally = Counter()
    with ThreadPoolExecutor(jobs_for(None)) as pool:
        for fate, verdict, mutant in pool.map(judge, mutants(installed("rlspec"), words)):
            tally[fate] += 1
            print(f"{verdict:34}{mutant.name}", flush=True)
    total, together = tally.total(), tally["rules"] + tally["tests"]
    print(f"{total} mutants: {dict(tally)}")
    print(
        f"the rules kill {tally['rules'] / total:.1%}, and with unit tests {together / total:.1%}"
    )
    return bool(tally["ALIVE"])


if __name__ == "__main__":
    from tests.power import mutation  # so that a forked process finds `run_tests` by that name

    sys.exit(mutation.main(sys.argv[1:]))
