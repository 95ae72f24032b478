"""Run the rules on each mutant of the reference, and the unit tests on each that they let through.

`equivalents.toml` must list exactly what survives both. Arguments pick modules, such as `td3`.
Verdicts are kept in `build/mutation`, so that a run resumes; remove that folder to measure afresh.
"""

import compileall
import gc
import json
import os
import sys
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import hypothesis
import pytest

from rlspec_properties.runner.planning import Check
from rlspec_properties.runner.settings import Settings, jobs_for
from rlspec_properties.runner.workers.processes import FORKS, start_server
from tests.power import reach
from tests.power.mutants import Mutant, mutants
from tests.power.trial import Trial, changed_copy, installed, run

KEPT = Path("build/mutation")
TESTS = Path("tests/reference")
SETTINGS = Settings(examples=10, timeout=30, shrink=False, first_only=True)
TEST_SECONDS = 180
SLOW = "test_against_lists.py"  # so it is tried last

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


def digest(*texts):
    return sha256("".join(texts).encode()).hexdigest()[:16]


def edition(*folders):
    return digest(*(p.read_text("utf-8") for each in folders for p in sorted(each.rglob("*.py"))))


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
    """How the tests kill it, or None. The files that run most of the module go first."""
    lines = by_line.get(mutant.file, {}).values()
    shares = Counter(file for tests in lines for file in {each.split("::")[0] for each in tests})
    tests, untried = reaching(by_line, mutant), []
    for file in sorted(shares, key=lambda file: (file.endswith(SLOW), -shares[file], file)):
        chosen = [each for each in tests if each.startswith(file)]
        if mutant.runs_on_import:  # a test of a signature runs no line
            chosen = [file]
        texts = (Path(file).read_text("utf-8"), (TESTS / "rows.py").read_text("utf-8"))
        passed = KEPT / f"{digest(mutant.source, *texts, *chosen)}-passed"
        if chosen and not passed.exists():
            untried.append((file, set(chosen), passed))
    killed = KEPT / f"{digest(mutant.source)}-tests"
    if untried and not killed.exists():
        with changed_copy(mutant.file, mutant.source) as folder:
            process = FORKS.Process(target=run_tests, args=(folder, untried, killed))
            process.start()
            process.join(TEST_SECONDS)
            code = process.exitcode
            process.kill()
            process.join()
        if code != 0:  # not kept, since a busy machine may be the cause
            return "tests hung" if code is None else "tests crashed"
    return "unit tests" if killed.exists() else None


def run_tests(folder, untried, killed):
    """Touch the mark of each file that passes. Write the first failure's id to `killed`."""

    class Chosen:
        def __init__(self, tests):
            self.tests = tests

        def pytest_collection_modifyitems(self, items):
            items[:] = [i for i in items if {i.nodeid, i.parent.nodeid} & self.tests]

        def pytest_runtest_logreport(self, report):
            if report.failed:
                killed.write_text(report.nodeid)
                os._exit(0)

        pytest_collectreport = pytest_runtest_logreport

    gc.freeze()  # or every full collection walks all of torch
    sys.path.insert(0, folder)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    hypothesis.settings.register_profile("unshrunk", phases=["explicit", "generate"])
    hypothesis.settings.load_profile("unshrunk")
    options = "-q", "--tb=no", "--assert=plain", "-pno:cacheprovider", f"--basetemp={folder}/t"
    for file, tests, passed in untried:
        if code := pytest.main([*options, "--noconftest", file], [Chosen(tests)]):
            os._exit(code)
        passed.touch()
    os._exit(0)


def chosen_mutants(package, modules):
    """Those of the modules that are named, or of all."""
    key = digest(edition(package), Path(__file__).with_name("mutants.py").read_text("utf-8"))
    found = kept(f"{key}-mutants", lambda: list(map(vars, mutants(package))))
    return [Mutant(**each) for each in found if each["module"] in modules or not modules]


def excuses(modules):
    """The listed names that belong to these modules, or all."""
    listed = tomllib.loads(Path(__file__).with_name("equivalents.toml").read_text("utf-8"))
    names = {name for group in listed["group"] for name in group["mutants"]}
    return {name for name in names if name.partition(" ")[0] in modules or not modules}


def main(modules):
    KEPT.mkdir(parents=True, exist_ok=True)
    package = installed("rlspec")
    compileall.compile_dir(package, quiet=1)  # or each copy is compiled whole
    start_server("torch._dynamo", "numpy.ma", "pytest", "minari", "tests.power.mutation")
    checks_by_line, seconds = kept(f"{edition(package)}-checks", lambda: reach.of_checks(SETTINGS))
    tests_by_line = kept(f"{edition(package, TESTS)}-reach", reach.of_tests)
    excused = excuses(modules)

    def judge(mutant):
        key = f"{digest(mutant.source)}-rules"
        if verdict := kept(key, lambda: by_rules(mutant, checks_by_line, seconds)):
            return "rules", verdict, mutant
        if verdict := by_tests(mutant, tests_by_line):
            return "tests", verdict, mutant
        fate = "equivalent" if mutant.name in excused else "ALIVE"
        return fate, fate, mutant

    tally, ways, stale = Counter(), Counter(), set(excused)
    with ThreadPoolExecutor(jobs_for(None)) as pool:
        for fate, verdict, mutant in pool.map(judge, chosen_mutants(package, modules)):
            tally[fate] += 1
            if fate == "rules":
                ways[verdict.split()[-1]] += 1
            if fate == "equivalent":
                stale.remove(mutant.name)
            print(f"{verdict:34}{mutant.name}", flush=True)
    for name in sorted(stale):
        print(f"{'LISTED, but no living mutant':34}{name}")
    total, together = tally.total(), tally["rules"] + tally["tests"]
    print(f"{total} mutants: {dict(tally)}; the rules' verdicts: {dict(ways)}")
    print(
        f"the rules kill {tally['rules'] / total:.1%}, and with unit tests {together / total:.1%}"
    )
    return bool(tally["ALIVE"] or stale)


if __name__ == "__main__":
    from tests.power import mutation  # so that a forked process finds `run_tests` by that name

    sys.exit(mutation.main(sys.argv[1:]))
