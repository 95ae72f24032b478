"""The exceptions by which a rule says what it found."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from types import TracebackType
from typing import ClassVar, Self

from rlspec_properties.core import transcript


class CannotStart(Exception):
    """The request itself is wrong. The message says how to mend it."""


class Unsupported(Exception):
    """Raise this in an adapter when the library offers nothing for the input at hand.

    The input is skipped. If every input is, the rule is `unsupported`.
    """


class NotOffered(Unsupported):
    """The rule does not bind the subject, whatever the input."""


class Excused(NotOffered):
    """The adapter declares the very behaviour that the rule is about, as its library documents."""


class Violation(Exception):
    """The subject broke the rule.

    `kind` tells one defect from another, and known files pin it. So it is the same for every input
    and seed, and holds no number from them. Two rules that fail with one kind are taken to have
    seen one defect. By default it is `what`, less numbers.
    """

    def __init__(self, what: str, expected: object, actual: object, kind: str = "") -> None:
        super().__init__(f"{what}\nexpected: {expected}\nactual:   {actual}")
        self.what, self.kind = what, kind or re.sub(r"\b\d[\d.]*", "N", what)
        self.calls = transcript.so_far()
        self.others: list[Violation] = []  # seen on the same input

    def all(self) -> list["Violation"]:
        return [self, *self.others]

    def kinds(self) -> set[str]:
        return {each.kind for each in self.all()}

    def remark(self, sentence: str) -> Self:
        self.args = (f"{self}\n{sentence}",)
        return self


class Hidden(Unsupported):
    """A precondition is broken, so the rule cannot judge this input, or this part of it.

    The failure is noted at once, and so is not lost if the rule catches this and goes on.
    """

    noted: ClassVar[list[Violation]] = []

    def __init__(self, violation: Violation) -> None:
        super().__init__(f"hidden by another failure: {violation.kind}")
        self.violation = violation
        self.noted.append(violation)


class Variant(Exception):
    """The subject departs from the authors' maths in named, deliberate ways."""

    def __init__(self, *names: str) -> None:
        super().__init__(*names)
        self.names = names


class AdapterError(Exception):
    """The adapter broke its protocol, so nothing can be said of the library."""


class Raised(Exception):
    """A call raised. Rules that allow a refusal catch this, whoever raised."""


class LibraryRaised(Violation, Raised):
    pass


class AdapterRaised(AdapterError, Raised):
    pass


def expect(what: str, expected: object, actual: object, kind: str = "") -> None:
    if actual != expected:
        raise Violation(what, expected, actual, kind)


def report_variants(names: Sequence[str]) -> None:
    if names:
        raise Variant(*names)


@contextmanager
def precondition() -> Iterator[None]:
    """Check what a rule builds on. A failure in here is reported unless another rule has it."""
    try:
        yield
    except Violation as violation:
        raise Hidden(violation) from violation


@contextmanager
def unless_broken(control: Callable[[], object], alike: bool = False) -> Iterator[None]:
    """A precondition that is checked only after a failure in here, which it then explains.

    With `alike`, it explains only failures of the kinds that it has itself.
    """
    try:
        yield
    except Violation as failure:
        with precondition(), suppress(Unsupported):
            try:
                control()
            except Violation as cause:
                if not alike or failure.kinds() <= cause.kinds():
                    raise
        raise


@contextmanager
def after(event: str, kind: str = "") -> Iterator[None]:
    """Say what came before a failure in here. With `kind`, that event is the defect."""
    try:
        yield
    except Violation as violation:
        for each in violation.all():
            each.args, each.kind = (f"after {event}:\n{each}",), kind or each.kind
        raise


class Part:
    """A block whose violation is kept for later."""

    def __init__(self) -> None:
        self.seen: dict[str, Violation] = {}

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        for each in error.all() if isinstance(error, Violation) else ():
            self.seen.setdefault(each.kind, each)
        return isinstance(error, Violation)


@contextmanager
def separately() -> Iterator[Part]:
    """Go on after a block `with part:` has failed, so that one defect does not hide the next."""
    part = Part()
    try:
        with part:
            yield part
    except Exception:
        if not part.seen:  # else it may well follow from the failure
            raise
    if part.seen:
        first, *others = part.seen.values()
        first.others = others
        for each in others:
            each.others = []
        raise first


def for_each(check: Callable[[str], object], names: Sequence[str]) -> None:
    with separately() as part:
        for name in names:
            with part:
                check(name)


def nearest(word: str, choices: Sequence[str]) -> str:
    """A hint to end an error message with."""
    close = get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}."
