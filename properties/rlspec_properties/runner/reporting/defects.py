"""Telling each defect once, however many subjects and rules it shows in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from textwrap import shorten

from rlspec_properties.core.results import HINT, Failure, Origin, Outcome, Result
from rlspec_properties.core.rule import Rule

CRASH, MUST, ERROR, STALE, SHOULD = LABELS = (  # the gravest first
    *("FAIL (crash)", "FAIL (must)", "ERROR", "STALE", "FAIL (should)"),
)
ADAPTERS_FAULT = "The adapter is at fault, so this says nothing about the library."
NAMED = 3  # kinds, subjects or rules, before the rest are counted
LAST_CALLS = 2
LINE = 96  # characters
DATA_LINES = ("input: ", "> ", "expected: ", "actual: ")  # how the lines start that may be cut


@dataclass(frozen=True)
class Defect:
    results: Sequence[Result]  # the first is the example

    @property
    def label(self) -> str:
        return label_of(self.results[0])

    @property
    def title(self) -> str:
        return f"{name_of(self.results[0])}  {self.results[0].subject}"

    @property
    def rules(self) -> list[str]:
        return [*dict.fromkeys(map(name_of, self.results))]

    def in_full(self, rule: Rule, most_kinds: int | None) -> Iterator[str]:
        result, new = self.results[0], new_failures(self.results[0])
        if (new or result.stale) and not _fails_preconditions_alone(result):
            yield rule.requirement
        for number, failure in enumerate(shown := new[:most_kinds], 1):
            if len(result.failures) > 1:
                yield f"\n{number}. {failure.kind}"
            yield failure.message
        if result.error:
            yield from (ADAPTERS_FAULT, result.error.message)
        if result.stale:
            yield result.notice
        if kinds := [kind for kind in self._kinds if all(kind != each.kind for each in shown)]:
            yield f"also as: {'; '.join(kinds)}"
        yield from self._elsewhere(None)

    def in_brief(self, rule: Rule) -> Iterator[str]:
        """A `must` keeps one example, with its last calls alone."""
        result, new = self.results[0], new_failures(self.results[0])
        if self.label == SHOULD:
            yield rule.requirement.partition(". ")[0].removesuffix(".") + "."
            yield f"seen as: {some(self._kinds, 1)}"
            yield from (line for line in new[0].message.splitlines() if line.startswith(HINT))
        elif new:
            if not _fails_preconditions_alone(result):
                yield rule.requirement
            yield _abridged(new[0].message)
        else:
            yield _abridged(result.error.message if result.error else result.notice)
        yield from self._elsewhere(1)

    @property
    def _kinds(self) -> list[str]:
        return [*dict.fromkeys(x.kind for result in self.results for x in new_failures(result))]

    def _elsewhere(self, most_subjects: int | None) -> Iterator[str]:
        if subjects := [*dict.fromkeys(each.subject for each in self.results)][1:]:
            yield f"also in: {some(subjects, most_subjects)}"
        if self.rules[1:]:
            yield f"also breaks: {', '.join(self.rules[1:])}"


def defects(results: Sequence[Result], merged: bool = True) -> list[Defect]:
    """The gravest first."""
    groups: list[list[Result]] = []
    for result in filter(label_of, results):
        alike = [g for g in groups if merged and any(_is_one(result, x, results) for x in g)]
        groups = [group for group in groups if group not in alike]
        groups.append([*(each for group in alike for each in group), result])
    places = {id(result): place for place, result in enumerate(results)}

    def order(result: Result) -> tuple[int, int]:
        return LABELS.index(label_of(result)), places[id(result)]

    found = (Defect(sorted(group, key=order)) for group in groups)
    return sorted(found, key=lambda defect: order(defect.results[0]))


def label_of(result: Result) -> str:
    """Empty if it has nothing new to tell."""
    new = new_failures(result)
    if any(failure.origin is Origin.CRASH for failure in new):
        return CRASH
    if any(map(result.is_grave, new)):
        return MUST
    return ERROR if result.error else STALE if result.stale else SHOULD if new else ""


def name_of(result: Result) -> str:
    """A rule is not said to be broken when only what it builds on is."""
    return f"a precondition of {result.rule}" if _fails_preconditions_alone(result) else result.rule


def _fails_preconditions_alone(result: Result) -> bool:
    return {failure.origin for failure in new_failures(result)} == {Origin.PRECONDITION}


def new_failures(result: Result) -> list[Failure]:
    return [failure for failure in result.failures if failure.known is None]


def some(names: Iterable[str], most: int | None) -> str:
    listed = list(names)
    more = len(listed) - len(listed[:most])
    return ", ".join(listed[:most]) + (f", and {more} more" if more else "")


def _is_one(one: Result, other: Result, results: Sequence[Result]) -> bool:
    """They fail in the same way, and no subject has that under one of their rules alone."""
    if not (shared := _signs(one) & _signs(other)):
        return False
    judged = (x for x in results if x.outcome is not Outcome.UNSUPPORTED)
    both = (x for x in judged if x.rule in (one.rule, other.rule))
    by_subject = groupby(both, lambda result: result.subject)
    return all(len({bool(_signs(x) & shared) for x in each}) == 1 for _, each in by_subject)


def _signs(result: Result) -> set[str]:
    own = [result.error.kind] if result.error else [result.notice] if result.stale else []
    return {*own, *(failure.kind for failure in new_failures(result))}


def _abridged(message: str) -> str:
    """Keep the last calls alone, and cut long data. Sentences, such as a hint, stay whole."""
    lines = message.splitlines()
    calls = [number for number, line in enumerate(lines) if line.startswith("> ")]
    if len(calls) > LAST_CALLS:
        lines[calls[0] : calls[-LAST_CALLS]] = ["> ..."]
    return "\n".join(map(_cut, lines))


def _cut(line: str) -> str:
    if len(line) <= LINE or not line.startswith(DATA_LINES):
        return line
    return shorten(line, LINE, placeholder=" ...")
