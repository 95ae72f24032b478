"""Which checks and unit tests run each line of the reference. Others cannot kill its mutants."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from coverage import Coverage, CoverageData

from rlspec_properties.runner.checking import checks, targets
from tests.power.trial import installed
from tests.specimen import RULES


def of_checks(settings):
    """By file and line, the checks as "subject rule"; and the seconds that each takes."""
    subjects, seconds = targets.load("ref"), {}
    coverage = Coverage(data_file=None, config_file=False, source=[str(installed("rlspec"))])
    with coverage.collect():
        for name, subject in subjects.items():
            for rule in checks.binding(subject):
                coverage.switch_context(f"{name} {rule}")
                start = time.process_time()
                outcome = checks.check(subject, RULES[rule], settings).outcome
                seconds[f"{name} {rule}"] = time.process_time() - start
                assert outcome in ("pass", "unsupported"), f"{rule} fails with no mutant"
    return _by_line(coverage.get_data()), seconds


def of_tests():
    """By file and line, the ids of the tests."""
    with TemporaryDirectory() as folder:
        config = Path(folder, "config")
        config.write_text(f"[run]\ndata_file = {folder}/data\n")
        options = "--cov=rlspec", "--cov-context=test", "--cov-report=", f"--cov-config={config}"
        tests = "tests/reference", "-k", "not test_importing"  # those run in another process
        subprocess.run([sys.executable, "-m", "pytest", "-q", *tests, *options], check=True)
        data = CoverageData(f"{folder}/data")
        data.read()
        return _by_line(data)


def _by_line(data):
    top = installed("rlspec").parent
    return {
        str(Path(file).relative_to(top)): {
            str(line): sorted(
                {each.removesuffix("|run").removesuffix("|setup") for each in contexts if each}
            )
            for line, contexts in data.contexts_by_lineno(file).items()
        }
        for file in data.measured_files()
    }
