"""A failure that one rule saw in its precondition is reported once, by the rule that is about it.

That rule is run even if `--only` leaves it out, so no verdict depends on which rules were chosen.
If no rule has the failure as its own, the first that saw it reports it as a precondition.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rlspec_properties.core.results import Origin, Result
from rlspec_properties.runner.known.entries import Known, apply_known
from rlspec_properties.runner.planning import Check

UNCLAIMED = "This failed before the rule could be judged, and no rule has it as its own failure."
NOT_CHOSEN = "This rule was run as well, because its failure got in the way of a chosen one."

Bindings = Mapping[str, Sequence[str]]  # for each subject, the rules that are about it


def further_checks(
    chosen: Iterable[Result], done: Mapping[Check, Result], bindings: Bindings
) -> list[Check]:
    """The next rule to try on each subject with a hidden failure that no rule has reported yet."""
    unreported = _hidden(chosen) - _reported(done.values())
    further = []
    for subject in sorted({subject for subject, _ in unreported}):
        checks = (Check(subject, rule) for rule in bindings[subject])
        further += [check for check in checks if check not in done][:1]
    return further


def settle_all(done: Mapping[Check, Result], bindings: Bindings) -> dict[Check, Result]:
    """Settle the results in the order of a whole run, whatever order they came in."""
    whole_run = [Check(subject, rule) for subject in bindings for rule in bindings[subject]]
    checks = [check for check in dict.fromkeys([*whole_run, *done]) if check in done]
    return dict(zip(checks, settle([done[check] for check in checks]), strict=True))


def settle(results: Sequence[Result]) -> list[Result]:
    """Make each hidden failure that no rule reports a failure of the first rule that saw it."""
    reported, settled = _reported(results), []
    for result in results:
        lost = [each for each in result.hidden if (result.subject, each.kind) not in reported]
        reported |= {(result.subject, each.kind) for each in lost}
        found = tuple(replace(each, message=f"{UNCLAIMED}\n{each.message}") for each in lost)
        hidden = tuple(each for each in result.hidden if each not in lost)
        settled.append(replace(result, failures=result.failures + found, hidden=hidden))
    return settled


def causes(
    chosen: Sequence[Result], others: Iterable[Result], known: Sequence[Known], device: str
) -> Iterator[Result]:
    """The results of other rules, cut down to the failures that the chosen ones left to them."""
    unreported = _hidden(chosen) - _reported(chosen)
    for result in others:
        found = unreported & _reported([result])
        unreported -= found
        failures = []
        for failure in (each for each in result.failures if (result.subject, each.kind) in found):
            # To the chosen rules it is a precondition, which a known file may pin under any rule.
            seen = replace(result, failures=(replace(failure, origin=Origin.PRECONDITION),))
            reason = apply_known(seen, known, device).failures[0].known
            message = f"{NOT_CHOSEN}\n{failure.message}"
            failures.append(replace(failure, message=message, known=reason))
        if failures:
            yield replace(result, failures=tuple(failures), hidden=(), variants=(), error=None)


def _hidden(results: Iterable[Result]) -> set[tuple[str, str]]:
    """The subject and kind of each failure that was seen in a precondition."""
    return {(result.subject, failure.kind) for result in results for failure in result.hidden}


def _reported(results: Iterable[Result]) -> set[tuple[str, str]]:
    """The subject and kind of each failure. A `should` does not count, since it fails no run."""
    return {
        (result.subject, failure.kind)
        for result in results
        for failure in result.failures
        if result.is_grave(failure)
    }
