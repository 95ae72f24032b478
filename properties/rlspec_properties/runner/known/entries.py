"""Known failures: a TOML file of what is expected to fail, and why."""

import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from rlspec_properties.core.results import Failure, Origin, Outcome, Result
from rlspec_properties.core.verdicts import CannotStart, nearest
from rlspec_properties.runner.settings import DEVICE

FORMAT = 1
TABLES = ("known", "passed")
TEXTS = ("rule", "subject", "device", "reason")
PINS = ("kinds", "variants", "preconditions")
# Files that were written on `sim` may pin these errors by the names of classes that it once had.
SIM_ERRORS = {"MixedDevices": "RuntimeError", "NotOnHost": "TypeError"}


class Draws(NamedTuple):
    """Which random inputs `rlspec check` gives a rule."""

    seed: int
    examples: int

    def includes(self, other: "Draws") -> bool:
        return self.seed == other.seed and self.examples >= other.examples


class Reach(NamedTuple):
    """How far a run looked. A failure that lies beyond that may still be there."""

    draws: Draws | None = None
    cut_short: bool = False  # a watched script was not read to the end


@dataclass(frozen=True)
class Known:
    """With `kinds`, `variants` or `preconditions` it is pinned, and covers those alone.

    Which rule meets a broken precondition depends on the seed, so that is covered under any rule.
    """

    rule: str
    reason: str
    subject: str | None = None
    device: str | None = None
    kinds: tuple[str, ...] | None = None
    variants: tuple[str, ...] | None = None
    preconditions: tuple[str, ...] | None = None
    found_with: Draws | None = None

    @property
    def pinned(self) -> bool:
        return any(getattr(self, key) is not None for key in PINS)

    def is_about(self, subject: str, device: str) -> bool:
        devices = (None, device, device.partition(":")[0])
        return self.subject in (None, subject) and self.device in devices

    def covers(self, failure: Failure) -> bool:
        if self.pinned:
            seen = self.preconditions if failure.origin is Origin.PRECONDITION else ()
            return failure.kind in (*(self.kinds or ()), *(self.variants or ()), *(seen or ()))
        return failure.origin is not Origin.CRASH


def read_known(
    path: str | PathLike[str], rules: Collection[str], subjects: Collection[str]
) -> list[Known]:
    entries = enumerate(read_tables(path, "known"), 1)
    return [_entry(entry, f"{path}, entry {n}", rules, subjects) for n, entry in entries]


def read_tables(path: str | PathLike[str], name: str) -> list[dict[str, Any]]:
    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CannotStart(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise CannotStart(f"{path} is not UTF-8, as TOML must be: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise CannotStart(f"{path} is not valid TOML: {error}") from error

    for key in document.keys() - {"format", *TABLES}:
        raise CannotStart(
            f"{path} has an unknown key {key!r}: it takes format, [[known]] and [[passed]]"
        )
    if document.get("format") != FORMAT:
        found = f"format {document['format']!r}" if "format" in document else "no format"
        raise CannotStart(
            f"{path} has {found}: this rlspec reads files that start with format = {FORMAT}"
        )
    entries = document.get(name, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise CannotStart(f"{path}: start each entry with [[{name}]], in double brackets")
    return entries


def apply_known(
    result: Result, known: Sequence[Known], device: str, reach: Reach | None = None
) -> Result:
    """What is listed becomes known, and a listed pass is stale. An adapter's error stays."""
    about = [entry for entry in known if entry.is_about(result.subject, device)]

    def reason(failure: Failure) -> str | None:
        anywhere = failure.origin is Origin.PRECONDITION
        listing = (e for e in about if e.rule == result.rule or (anywhere and e.pinned))
        return next((entry.reason for entry in listing if entry.covers(failure)), None)

    def marked(failures: Sequence[Failure]) -> tuple[Failure, ...]:
        return tuple(replace(each, known=reason(each)) for each in failures)

    result = replace(result, failures=marked(result.failures), variants=marked(result.variants))
    entries = [e for e in about if e.rule == result.rule and (e.kinds or not e.preconditions)]
    if not entries:
        return result
    if result.outcome is Outcome.PASS:
        return _listed_pass(result, entries, reach or Reach())
    return replace(result, notice=_notice(result, entries))


def why_not_tried(entry: Known, result: Result, reach: Reach) -> str:
    """Why the inputs that showed the entry's failure may not have been tried, or else nothing."""
    if reach.cut_short:
        return "the script was not read to the end"
    if result.error or any(each.origin is Origin.CRASH for each in result.failures):
        return "the check ended early"
    if entry.found_with and reach.draws and not reach.draws.includes(entry.found_with):
        seed, examples = entry.found_with
        return f"it was found with other inputs, those of --seed {seed} --examples {examples}"
    return ""


def why_passed_by_chance(result: Result) -> str:
    """Why a failure may have stayed hidden on the inputs that were tried. Empty if none can."""
    if not result.repeatable:
        return "the failure is a race"
    if result.hidden or any(each.origin is Origin.PRECONDITION for each in result.failures):
        return "some inputs were skipped for a failure of another rule"
    return ""


def _listed_pass(result: Result, entries: Sequence[Known], reach: Reach) -> Result:
    """It fails the run only if it shows that an entry no longer holds."""
    doubts = [
        why_not_tried(each, result, reach) or why_passed_by_chance(result) for each in entries
    ]
    if all(doubts):
        notice = f"listed as a known failure, which did not show in this run, but {doubts[0]}"
        return replace(result, notice=f"{notice}. If it is mended, remove the entry")
    wide = any(entry.subject is None for entry in entries)
    advice = "remove the entry, or name the subjects that fail" if wide else "remove the entry"
    return replace(result, stale=True, notice=f"listed as a known failure, but it passes: {advice}")


def _notice(result: Result, entries: Sequence[Known]) -> str:
    if result.outcome is Outcome.UNSUPPORTED:
        return f"listed as a known failure, but it was not checked: {result.remark}"
    found = (*result.failures, *result.variants)
    idle = [entry.reason for entry in entries if not any(map(entry.covers, found))]
    return f"listed as known, but not seen: {'; '.join(idle)}" if idle else ""


def _current_kind(kind: str) -> str:
    for stored, current in SIM_ERRORS.items():
        kind = kind.replace(f"raised {stored}", f"raised {current}")
    return kind


def _entry(
    entry: dict[str, object], place: str, rules: Collection[str], subjects: Collection[str]
) -> Known:
    fields: dict[str, Any] = {}
    for key, value in entry.items():
        if key in PINS:
            if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
                raise CannotStart(f'{place}: {key} must be a list such as ["..."], not {value!r}')
            fields[key] = tuple(_current_kind(each.strip()) for each in value)
        elif key == "found_with":
            fields[key] = _draws(value, place)
        elif key not in TEXTS:
            hint = nearest(key, (*TEXTS, *PINS, "found_with"))
            raise CannotStart(f"{place}: unknown key {key!r}: {hint}")
        elif isinstance(value, str) and value.strip():
            fields[key] = value.strip()
        else:
            raise CannotStart(f"{place}: {key} must be one piece of text in quotes, not {value!r}")
    for key in ("rule", "reason"):
        if key not in fields:
            raise CannotStart(f"{place}: {key} is missing")
    for key, choices in (("rule", rules), ("subject", subjects)):
        if key in fields and fields[key] not in choices:
            hint = nearest(fields[key], list(choices))
            raise CannotStart(f"{place}: unknown {key} {fields[key]!r}: {hint}")
    known = Known(**fields)
    if known.device is not None and not DEVICE.fullmatch(known.device):
        raise CannotStart(f"{place}: unknown device {known.device!r}: use cpu, cuda, cuda:N or sim")
    return known


def _draws(value: object, place: str) -> Draws:
    match value:
        case {"seed": int(seed), "examples": int(examples), **others} if not others:
            return Draws(seed, examples)
    raise CannotStart(f"{place}: found_with is like {{seed = 0, examples = 50}}, not {value!r}")
