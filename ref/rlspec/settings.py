"""Checks whose errors name the setting."""

import math
import reprlib
from collections.abc import Mapping

import numpy as np


def whole_number(name: str, value: int, *, minimum: int) -> int:
    """Return the setting called `name` as an `int`, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    return int(value)


def non_negative(name: str, value: float, *, maximum: float = math.inf) -> float:
    """Return the setting called `name` as a `float` from 0 to `maximum`, or refuse it."""
    if not isinstance(value, (int, float, np.integer, np.floating)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not (0 <= value <= maximum and math.isfinite(value)):
        raise ValueError(f"{name} must be finite and between 0 and {maximum}, got {value}")
    return float(value)


def require_same(saved: Mapping[str, object], own: Mapping[str, object]) -> None:
    """Refuse a state that was saved under other settings."""
    for name, value in own.items():
        if saved.get(name) != value:
            theirs, ours = reprlib.repr(saved.get(name)), reprlib.repr(value)
            raise ValueError(f"the state was saved with {name} {theirs}, but here it is {ours}")
