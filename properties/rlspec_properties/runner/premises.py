"""No failure is lost: one that is seen in a premise is reported, unless another rule has it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from rlspec_properties.core.results import Result

LEAD = "Seen in what this rule builds on, and reported by no other rule of this run."


def settle(results: Sequence[Result], excused: Collection[tuple[str, str]] = ()) -> list[Result]:
    """`excused` has the subjects and topics that are pinned under a rule that did not run."""
    reported, settled = {*excused, *topics(results)}, []
    for result in results:
        lost = [each for each in result.hidden if (result.subject, each.topic) not in reported]
        reported |= {(result.subject, each.topic) for each in lost}
        found = tuple(replace(each, message=f"{LEAD}\n{each.message}") for each in lost)
        hidden = tuple(each for each in result.hidden if each not in lost)
        settled.append(replace(result, failures=result.failures + found, hidden=hidden))
    return settled


def topics(results: Iterable[Result]) -> set[tuple[str, str]]:
    """A `should` does not count, since it would let the run pass."""
    return {
        (result.subject, failure.topic)
        for result in results
        for failure in result.failures
        if result.is_grave(failure)
    }
