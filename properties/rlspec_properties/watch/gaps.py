"""Why a run cannot pass although nothing may have failed, and what might help."""

import re
import shlex
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlspec_properties.core.rule import Rule
from rlspec_properties.core.verdicts import Unsupported, Violation
from rlspec_properties.watch.process import frameworks
from rlspec_properties.watch.process.launch import ScriptRun
from rlspec_properties.watch.record import Evidence, Record
from rlspec_properties.watch.rules.mistakes import Doubt
from rlspec_properties.watch.stopping import is_on_policy, is_spoilt
from rlspec_properties.watch.watching import EXPECT, is_about_learner, needs_probe

SHOWN_LINES = 40
SHOWN_PATHS = 5
OWN_FILE = rf'  File "{re.escape(str(Path(__file__).parent))}/'
# These only pass on a call of the script's, so that an error below them is not theirs.
PASSING_FRAME = re.compile(
    rf"{OWN_FILE}(reader/reader|process/(hooks|run_cells)|probe/subclasses|files/guard)"
    r"\.py.*\n(    .*\n)*"
)
OWN_LAST_FRAME = re.compile(rf"{OWN_FILE}.*\n(    .*\n)*\w")
LEARNER_ALONE = "To pass on the learner alone, use --only learner."
ON_POLICY = (
    "The script is on-policy: it trains on its latest rollout alone, and replays no older row. "
    "Only off-policy and offline methods can be watched."
)
DATA_FROM_A_FILE = "If it trains from an HDF5 or npz file or a Minari folder, pass --dataset PATH."
LONGER = "Shorten its warm-up with its own flag, or raise --timeout."


def what_is_missing(run: ScriptRun, rules: Sequence[Rule]) -> str:
    """Empty if the targets were read, and nothing that these rules need is in doubt."""
    reason = _why_incomplete(run, rules)
    return f"{reason}\n{denials(run)}" if reason and run.denied else reason


def denials(run: ScriptRun) -> str:
    """The remedy names folders, since a file that is not there yet cannot be allowed."""
    shown, more = run.denied[:SHOWN_PATHS], len(run.denied) - SHOWN_PATHS
    paths = ", ".join(shown) + (f" and {more} more" if more > 0 else "")
    folders = dict.fromkeys(str(Path(path).parent) for path in shown)
    options = " ".join(f"--allow-write {shlex.quote(folder)}" for folder in folders)
    return (
        f"To keep your files safe, the script was denied a write to {paths}. "
        f"If it needs that, and may really change what is there, pass {options}"
    )


def _why_incomplete(run: ScriptRun, rules: Sequence[Rule]) -> str:
    record = run.record
    if run.given_up:
        return run.given_up
    if run.crashed:
        return _crash(run)
    if is_on_policy(record):
        return ON_POLICY
    gaps = [(rule, f"{rule.id}: {gap}.") for rule in rules if (gap := _gap(rule, run))]
    if unread := _why_no_rows(run) if needs_probe(rules) else _why_no_critic(run, rules):
        return "\n".join([unread, *(gap for rule, gap in gaps if is_about_learner(rule))])
    return "\n".join(["Not all was read.", *(gap for _, gap in gaps)]) if gaps else ""


def _why_no_critic(run: ScriptRun, rules: Sequence[Rule]) -> str:
    if run.record.critic_updates or (run.record.real and not any(map(is_about_learner, rules))):
        return ""
    passes = run.record.backward_passes
    return f"No critic was found. {_no_target(passes) if passes else _why_no_update(run)}"


def _why_no_rows(run: ScriptRun) -> str:
    record = run.record
    if not record.updates and record.critic_updates:
        why = _why_unread(run)
        return f"The learner was judged, and no `train` rule was. {why} {LEARNER_ALONE}"
    if not record.updates:
        return f"Nothing was read. {_why_unread(run)}"
    if is_spoilt(record):
        return "That mistake is in every row, so the rest can be read only once it is mended."
    if record.unread_updates > record.updates:
        total = record.updates + record.unread_updates
        return f"The targets of only {record.updates} of {total} updates could be read."
    return ""


def last_words(output: str) -> str:
    """The script's last traceback without the frames of rlspec's hooks, or else its last lines."""
    start = max(output.rfind("Traceback (most recent call last):"), 0)
    lines = PASSING_FRAME.sub("", output[start:]).strip("\n").splitlines()
    return "\n".join(line[-1000:] for line in lines[-SHOWN_LINES:])


def _gap(rule: Rule, run: ScriptRun) -> str:
    record = run.record
    try:
        with suppress(Violation):
            rule.check(record)
    except Doubt as doubt:
        return str(doubt)
    except Unsupported as lack:
        if rule.id == "train.termination" and not record.shows(Evidence.TERMINATED_LEFT_OUT):
            return f"{lack}. {_more_updates(run)}"
        if rule.id == "train.truncation" and not record.shows(Evidence.LIMIT_REMOVED):
            return f"{lack}{_about_the_limit(run)}"
        if rule.id == "train.target-network" and record.still_targets:
            return f"{lack}. If its period is longer, shorten that with the script's own flag"
        return str(lack) if rule.id == EXPECT else ""
    return ""


def _about_the_limit(run: ScriptRun) -> str:
    if run.record.shows(Evidence.TRUNCATED_ALONE) or run.record.setting is None:
        return ""
    limit = run.record.setting.time_limit
    return (
        f". {_more_updates(run)}, or, unless the script counts on the limit of {limit} steps, "
        "shorten that with --time-limit N"
    )


def _more_updates(run: ScriptRun) -> str:
    done = f"after {run.record.updates} updates"
    if run.timed_out:
        return f"Time ran out {done}: raise --timeout"
    if run.record.stopped and run.record.shows(Evidence.WINDOW_CROSSES):
        return "Sums across a reset may hide them: mend those first"
    if run.record.stopped:
        return f"It was stopped {done}: give it a larger batch"
    return f"The script ended {done}: let it train for longer"


def _why_unread(run: ScriptRun) -> str:
    record = run.record
    if run.on_probe and run.on_probe.given_up:
        return run.on_probe.given_up
    if run.on_probe:
        error = last_words(run.on_probe.output).rpartition("\n")[2]
        return f"On the probe, the script ended in: {error}\n{_hint(run.on_probe)}".strip()
    if not (record.backward_passes or record.optimiser_steps):
        return _why_no_update(run)
    if record.setting is None:
        return record.unserved or (
            "The script builds no gym.Env and asks neither D4RL nor Minari for data, so it could "
            f"not be given the probe. {DATA_FROM_A_FILE}"
        )
    return _why_no_target(record) if record.counts[Evidence.NAMED_BATCH] else _why_no_batch(run)


def _why_no_update(run: ScriptRun) -> str:
    if run.imported and "torch" not in run.imported:
        return frameworks.refusal(run.imported[0])
    when = f" after {run.steps} steps," if run.record.setting else ""
    if run.timed_out:
        return f"Time ran out{when} before any update in PyTorch. {LONGER}"
    advice = "Let it run for longer, or shorten its warm-up."
    return f"The script ended{when} before any update in PyTorch. {advice}"


def _why_no_batch(run: ScriptRun) -> str:
    unseen = "No batch of 8 or more of the probe's observations reached a first layer."
    if run.plan.has_dataset and run.protection not in ("overlay", "read-only"):
        return f"{unseen} Here the script must get the dataset's path as an argument, or relative."
    if not run.record.critic_updates:
        return f"{unseen} Nor was a critic found: is it on-policy, or does it learn row by row?"
    hidden = (
        f"{unseen} A recurrent layer, an augmentation, a rendered image or features that are "
        "computed from the observation would hide them."
    )
    return hidden if run.plan.has_dataset else f"{hidden} {DATA_FROM_A_FILE}"


def _why_no_target(record: Record) -> str:
    if record.counts[Evidence.STATE_VALUE]:
        return "It learns the values of states, as an on-policy method does, and not of actions."
    if record.counts[Evidence.REWARD_ALONE]:
        return "Its targets are the reward alone: is γ 0, or the done flag always set?"
    hidden = "A clamp on the target, a further term, or a mean of several targets hides it."
    return f"{_no_target(record.backward_passes)} {hidden}"


def _no_target(passes: int) -> str:
    return (
        f"In {passes} backward passes, no loss compared a prediction with rewards + discount × a "
        "next value. On-policy methods and C51 have no such target."
    )


def _crash(run: ScriptRun) -> str:
    code = run.exit_code or 0
    how = f"exited with {code}" if code > 0 else f"died of {signal.strsignal(-code)}"
    told = f"The script {how}, as shown above. {_hint(run)}".strip()
    return "\n".join([told, *run.side_effects])


def _hint(run: ScriptRun) -> str:
    setting, words, hint = run.record.setting, last_words(run.output), ""
    if "EOFError: EOF when reading a line" in words:
        hint = "It asks for input, and gets none here."
    elif "ModuleNotFoundError" in words or "No module named" in words:
        hint = "It runs on the Python that rlspec is installed in, which needs its packages."
    elif re.search(r"no attribute '(save|save_to_buffer|_save_for_lite\w+|graph|code|_c)'", words):
        hint = (
            "If that is a module from torch.jit, the cause is rlspec's: it switches TorchScript "
            "off to read the operations, so the script must skip its export while it is watched."
        )
    elif OWN_LAST_FRAME.search(words):
        hint = "That error is from rlspec's probe. If the script runs unwatched, please report it."
    elif setting is None:
        pass
    elif setting.unlike:
        hint = f"{setting.id} has {setting.unlike} observations, which the probe cannot give."
    elif not setting.four_values and re.search(r"expected 4|inhomogeneous|'tuple'|sequence", words):
        hint = "If it expects four values from step, pass --old-gym."
    elif setting.four_values and re.search(r"expected [25]", words) and run.plan.old_gym:
        hint = "If it expects five values from step, leave out --old-gym."
    elif not (run.plan.obs_size or run.plan.real_sizes or setting.form.images) and re.search(
        r"shape|size|dimension", words
    ):
        hint = "If it assumes an observation size, pass --obs-size N."
    return hint
