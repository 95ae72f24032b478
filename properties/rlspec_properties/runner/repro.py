"""The script that tries one case again. Its text is a stored format."""

import re

from rlspec_properties import strategies
from rlspec_properties.core.case import Case


def repro_script(origin: tuple[str, str], rule: str, case: Case, device: str) -> str:
    """It exits with 1 for as long as this case breaks this rule."""
    names = sorted(set(re.findall(r"(\w+)\(", repr(case))) & set(strategies.__all__))
    target, subject = origin
    return (
        "from rlspec_properties import replay\n"
        f"from rlspec_properties.strategies import {', '.join(names)}\n\n"
        f"case = {case!r}\n"
        f"raise SystemExit(replay({target!r}, {subject!r}, {rule!r}, case, device={device!r}))\n"
    )
