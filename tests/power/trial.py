"""Running the rules on a changed copy of a package, in a forked process."""

import multiprocessing
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

KNOWN = Path(__file__).parents[1] / "known"
SECONDS = 400

# The server imports what is slow, and no package that a trial changes.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch._dynamo", "rlspec_properties.runner"])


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


def run_all(trials):
    """For each trial: the first rule and outcome that the unchanged package lacks, or None."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        yield from pool.map(_run, trials)


def _run(trial):
    with TemporaryDirectory() as folder:
        package = trial.file.partition("/")[0]
        shutil.copytree(installed(package), Path(folder, package))
        Path(folder, trial.file).write_text(trial.source, encoding="utf-8")
        answers, sender = FORKS.Pipe(duplex=False)
        process = FORKS.Process(target=_first_failure, args=(trial, folder, sender))
        process.start()
        sender.close()
        try:
            return answers.recv()
        except EOFError:
            return "crash or timeout"
        finally:
            process.join()


def _first_failure(trial, folder, sender):
    from rlspec_properties.known import apply_known, read_known
    from rlspec_properties.settings import Settings
    from rlspec_properties.verdicts import CannotStart, Outcome

    from rlspec_properties import devices, runner, targets

    signal.alarm(SECONDS)
    sys.path.insert(0, folder)
    os.chdir(folder)
    devices.prepare(trial.device)
    try:
        subjects = targets.load(trial.target)
    except CannotStart:
        return sender.send("unimportable")
    known = [] if trial.target == "ref" else read_known(KNOWN / f"{trial.target}.toml", subjects)
    settings = Settings(
        trial.device, examples=Settings.of(trial.device, 0, None).examples, shrink=False
    )
    checks = [check for prefix in trial.only for check in runner.plan(subjects, [prefix])]
    for subject, rule in {(s.name, r.id): (s, r) for s, r in checks}.values():
        result = apply_known(runner.check(subject, rule, settings), known, trial.device)
        if result.outcome in (Outcome.FAIL, Outcome.VARIANT, Outcome.ERROR):
            return sender.send(f"{rule.id} {result.outcome}")
    return sender.send(None)
