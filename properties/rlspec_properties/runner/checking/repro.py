"""The script that tries one case again. Its text is a stored format."""

import re

from rlspec_properties.core.case import Case


def repro_script(origin: tuple[str, str], rule: str, case: Case, device: str) -> str:
    """It exits with 1 for as long as this case breaks this rule."""
    names = sorted(set(re.findall(r"(\w+)\(", repr(case))) & _names_of(Case))
    target, subject = origin
    return (
        "from rlspec_properties import replay\n"
        f"from rlspec_properties.strategies import {', '.join(names)}\n\n"
        f"case = {case!r}\n"
        f"raise SystemExit(replay({target!r}, {subject!r}, {rule!r}, case, device={device!r}))\n"
    )


def _names_of(kind: type) -> set[str]:
    """With all its subclasses, which `strategies` exports."""
    return {kind.__name__}.union(*map(_names_of, kind.__subclasses__()))
