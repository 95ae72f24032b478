"""Trying one rule on one case."""

from dataclasses import dataclass, field
from traceback import extract_tb
from typing import Any

from rlspec_properties.core.case import Case
from rlspec_properties.core.devices import lacks_operation
from rlspec_properties.core.driver import Driver
from rlspec_properties.core.rule import Rule
from rlspec_properties.core.verdicts import (
    AdapterError,
    Hidden,
    Raised,
    Unsupported,
    Variant,
    Violation,
)


@dataclass(frozen=True)
class Sign:
    """What a case showed. `sort` names the field of a `Result` in which it belongs."""

    sort: str
    kind: str


ERROR = Sign("error", "the adapter is at fault")


@dataclass
class Attempt:
    signs: dict[Sign, Exception] = field(default_factory=dict)
    skipped: Unsupported | None = None

    def note(self, sort: str, violation: Violation) -> None:
        for each in violation.all():
            self.signs.setdefault(Sign(sort, each.kind), each)


def attempt(rule: Rule, driver: Driver[Any], case: Case) -> Attempt:
    seen = Attempt()
    earlier = len(Hidden.noted)
    try:
        _check(rule, driver, case)
    except Unsupported as reason:
        seen.skipped = reason
        if isinstance(reason, Hidden):
            seen.note("hidden", reason.violation)
    except Variant as variant:
        seen.signs = {Sign("variants", name): variant for name in variant.names}
    except Violation as violation:
        seen.note("failures", violation)
    except AdapterError as error:
        seen.signs[ERROR] = error
    except Exception as error:
        frame = extract_tb(error.__traceback__)[-1]
        seen.signs[ERROR] = AdapterError(
            f"rlspec could not use the adapter's answer: {error!r} in {frame.name}"
        )
    for hidden in Hidden.noted[earlier:]:
        if not _is_a_gap(driver, hidden):
            seen.note("hidden", hidden)
    del Hidden.noted[earlier:]
    return seen


def _check(rule: Rule, driver: Driver[Any], case: Case) -> None:
    driver.seed_globals(0)
    try:
        rule.check(driver, case)
    except (Raised, Hidden) as error:
        raised = error.violation if isinstance(error, Hidden) else error
        if _is_a_gap(driver, raised) and _runs_on_cpu(rule, driver, case):
            reason = f"the simulated device cannot do this: {raised.__cause__!r}"
            raise Unsupported(reason) from error
        raise


def _is_a_gap(driver: Driver[Any], error: Exception) -> bool:
    return isinstance(error, Raised) and lacks_operation(driver.device, error)


def _runs_on_cpu(rule: Rule, driver: Driver[Any], case: Case) -> bool:
    signs = attempt(rule, type(driver)(driver.adapter, "cpu"), case).signs
    return not any(isinstance(error, Raised) for error in signs.values())
