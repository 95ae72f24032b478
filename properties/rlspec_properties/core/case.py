"""The inputs of rules: small frozen values from which the real data is rebuilt.

`repr` of a case is Python, which a repro script evaluates. `str` tells it as a short story.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Self


@dataclass(frozen=True, repr=False)
class Case:
    """A value whose repr leaves out defaults, so that a shrunk case reads as small as it is."""

    def departures(self) -> dict[str, object]:
        """The fields that are not at their default."""
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if getattr(self, field.name) != field.default
        }

    def simpler(self) -> Iterator[Self]:
        """Smaller cases that are valid for every rule for which this one is."""
        return iter(())

    def size(self) -> float:
        """Of two cases that fail alike, shrinking starts from the smaller."""
        return len(repr(self))

    def with_defaults(self, *names: str) -> Iterator[Self]:
        """This case with each of these fields in turn put back to its default."""
        for field in fields(self):
            if field.name in names and getattr(self, field.name) != field.default:
                yield replace(self, **{field.name: field.default})

    def deepened(self, factor: int) -> Self:
        """The same case with `factor` times the draws, or updates, if it is about many."""
        return self

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.departures().items())
        return f"{type(self).__name__}({arguments})"


def fewer(number: int, least: int) -> list[int]:
    """The smaller counts that are worth trying, smallest first."""
    return sorted(
        {n for n in (least, number // 2, number * 7 // 8, number - 1) if least <= n < number}
    )


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
