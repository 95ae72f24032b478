"""What a rule is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import UnionType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Union, get_args, get_origin

from rlspec_properties.core.case import Case
from rlspec_properties.core.results import Level

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from rlspec_properties.core.driver import Driver

C_co = TypeVar("C_co", bound=Case, covariant=True)
C = TypeVar("C", bound=Case)
S = TypeVar("S")
Protocols = type | UnionType


@dataclass(frozen=True)
class Inputs(Generic[C_co]):
    """A fixed sweep of corners that chance must not be trusted to reach, and then random cases.

    A rule whose cases are slow takes only a `share` of the number of examples. Cases that
    provoke a race are not `repeatable`. Where each try is `costly`, shrinking is spent on the
    rule's own failures, and not on those of its preconditions, which other rules show.
    """

    strategy: SearchStrategy[C_co] | None = None
    sweep: Sequence[C_co] = ()
    share: float = 1.0
    repeatable: bool = True
    costly: bool = False

    def and_also(self: Inputs[C], cases: Sequence[C]) -> Inputs[C]:
        return replace(self, sweep=[*self.sweep, *cases])


@dataclass(frozen=True)
class Rule:
    """`inputs` is `None` for a rule about a record: of a script's updates, or of a file."""

    id: str
    level: Level
    requirement: str
    source: str
    inputs: Inputs[Any] | None
    check: Callable[..., Any]
    needs: Sequence[Protocols] = ()

    def binds(self, driver: Driver[Any]) -> bool:
        """Whether the rule is about this kind of subject, by its `subject` annotation."""
        if self.inputs is None or not all(issubclass(driver.adapter, each) for each in self.needs):
            return False
        wanted: Any = self.check.__annotations__["subject"]
        origin: object = get_origin(wanted)
        kinds = get_args(wanted) if origin in (Union, UnionType) else (wanted,)
        return isinstance(driver, tuple(get_origin(kind) or kind for kind in kinds))


REGISTERED: dict[str, Rule] = {}


def rule(
    rule_id: str, level: Level, inputs: Inputs[C], *needs: Protocols
) -> Callable[[Callable[[S, C], None]], Callable[[S, C], None]]:
    """Register `check(subject, case)`. Its docstring is the requirement, then "Source: …".

    It binds only an adapter that derives from each of `needs`.
    """
    return lambda check: _register(rule_id, level, inputs, check, needs)


def record_rule(rule_id: str, level: Level) -> Callable[[Callable[[S], int]], Callable[[S], int]]:
    """Register `check(record)`, which returns how many rows or updates it judged."""
    return lambda check: _register(rule_id, level, None, check)


Check = TypeVar("Check", bound=Callable[..., Any])


def _register(
    rule_id: str,
    level: Level,
    inputs: Inputs[Any] | None,
    check: Check,
    needs: Sequence[Protocols] = (),
) -> Check:
    requirement, source = " ".join((inspect.getdoc(check) or "").split()).split(" Source: ")
    REGISTERED[rule_id] = Rule(rule_id, level, requirement, source, inputs, check, needs)
    return check
