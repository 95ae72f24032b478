"""What a worker and the harness tell each other, besides cases and results so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlspec_properties.core.results import Result


@dataclass(frozen=True)
class Assignment:
    target: str
    device: str
    environment: Mapping[str, str]
    first_on_path: Sequence[str]


@dataclass(frozen=True)
class Loaded:
    """What the target turned out to be."""

    bindings: dict[str, list[str]]  # for each subject, the rules that are about it
    origins: dict[str, tuple[str, str]]
    versions: dict[str, str]
    sources: dict[str, str]
    device: str


@dataclass(frozen=True)
class Started:
    """The check's imports are done, so from now on its time counts."""


@dataclass(frozen=True)
class Finished:
    result: Result


@dataclass(frozen=True)
class Died:
    how: str
    detail: str = ""
