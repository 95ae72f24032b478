"""The declarations to try on a buffer that fails, so that the message can name one that fits."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

Declaration: TypeAlias = tuple[str, Mapping[str, object]]

# These only narrow the inputs.
LIMITS: list[tuple[str, object]] = [
    ("min_capacity", 2),
    ("overfills", False),
    ("oversamples", False),
    ("obs_ranks", (1, 2, 3)),
    ("obs_ranks", (1,)),
    ("act_ranks", (1,)),
    ("act_ranks", (0,)),
    ("merged_flags", True),
]
DESIGNS: list[tuple[str, object]] = [
    ("replacement", False),
    ("merged_flags", True),
    ("typed", True),
    ("seeding", "global"),
    ("withholds", ("truncated",)),
    ("withholds", ("newest",)),
    ("obs_stored_once", True),
    ("capacity_in_steps", True),
    ("lacks_obs_next", ("terminated",)),
    ("lacks_obs_next", ("terminated", "truncated")),
    ("lacks_obs_next", ("terminated", "truncated", "newest")),
    ("time_limits", False),
    *(("by_reference", (write,)) for write in ("add", "extend", "load")),
    *(("views", (read,)) for read in ("contents", "ordered", "get")),
]
CASTS = (("rew",), ("act",), ("obs", "obs_next"), ("obs", "act", "rew", "obs_next"))


def candidates(adapter: type, refusal: bool) -> Iterator[Declaration]:
    for name, value in LIMITS if refusal else DESIGNS:
        if getattr(adapter, name, value) != value:
            yield f"{name} = {value!r}", {name: value}
    for keys in () if refusal else CASTS:
        typed = f"stored_dtype, a class method that gives float32 for {' and '.join(keys)}"
        yield typed, {"stored_dtype": _float32_for(keys, adapter)}


def _float32_for(keys: Collection[str], adapter: Any) -> object:
    def stored_dtype(key: str, given: np.dtype[Any]) -> Any:
        return np.dtype(np.float32) if key in keys else adapter.stored_dtype(key, given)

    return staticmethod(stored_dtype)
