"""The passes that a known file records, so that a check cannot vanish in silence."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from rlspec_properties.core.results import Outcome, Result
from rlspec_properties.core.rule import Rule
from rlspec_properties.core.verdicts import CannotStart, nearest
from rlspec_properties.runner.known.entries import read_tables
from rlspec_properties.runner.planning import Check

KEYS = ("subject", "device", "rules")


def read_passes(path: str | PathLike[str], rules: Collection[str], device: str) -> list[Check]:
    """Those on this kind of device. An entry that names none is the CPU's."""
    found = []
    for number, entry in enumerate(read_tables(path, "passed"), 1):
        place, listed = f"{path}, [[passed]] {number}", entry.get("rules")
        for key in entry.keys() - KEYS:
            raise CannotStart(f"{place}: unknown key {key!r}: {nearest(key, KEYS)}")
        if not isinstance(entry.get("subject"), str) or not isinstance(listed, list):
            raise CannotStart(f'{place}: it needs subject = "..." and rules = ["...", "..."]')
        for rule in (rule for rule in map(str, listed) if rule not in rules):
            raise CannotStart(f"{place}: unknown rule {rule!r}: {nearest(rule, list(rules))}")
        if is_on(entry, device):
            found += [Check(entry["subject"], rule) for rule in listed]
    return found


def is_on(entry: Mapping[str, Any], device: str) -> bool:
    return bool(entry.get("device", "cpu") == device.partition(":")[0])


def vanished(
    passes: Sequence[Check],
    bindings: Mapping[str, Sequence[str]],
    rules: Sequence[Rule],
    subjects: Sequence[str],
) -> dict[Check, Result]:
    """A result for each recorded pass, of the rules and subjects asked for, that cannot be run."""
    levels, found = {rule.id: rule.level for rule in rules}, {}
    for subject, rule, _ in passes:
        is_asked = rule in levels and (subject in subjects or not subjects)
        if is_asked and rule not in bindings.get(subject, ()):
            why = "the rule no longer applies" if subject in bindings else "the subject is gone"
            found[Check(subject, rule)] = Result(subject, rule, levels[rule], remark=why)
    return found


def hold_to(passes: Collection[Check], result: Result) -> Result:
    """A recorded pass that went unchecked is stale."""
    is_recorded = Check(result.subject, result.rule) in passes
    if not is_recorded or result.outcome is not Outcome.UNSUPPORTED:
        return result
    advice = "If that is meant, remove it from [[passed]] in the known file"
    notice = f"recorded as a pass, but it is no longer checked: {result.remark}. {advice}"
    return replace(result, stale=True, notice=notice)
