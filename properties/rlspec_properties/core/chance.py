"""Statistical tests with a proven false-alarm rate.

Each call errs with probability under `FALSE_ALARM`, by Chernoff's bound, at any sample size. Even a
deep run makes fewer than 50,000 calls, which keeps a whole run under 1e-6.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from rlspec_properties.core.arrays import Array
from rlspec_properties.core.verdicts import Violation

FALSE_ALARM = 1e-11


def expect_counts(
    what: Callable[[int], str], counts: ArrayLike, trials: int, chances: ArrayLike, kind: str
) -> None:
    """Each count must be plausible for `trials` independent tries at its chance."""
    if trials == 0:
        return
    seen = np.atleast_1d(counts) / trials
    chance = np.broadcast_to(chances, seen.shape)
    surprise = trials * (_relative_entropy(seen, chance) + _relative_entropy(1 - seen, 1 - chance))
    worst = int(surprise.argmax())
    if not surprise[worst] <= math.log(2 * len(seen) / FALSE_ALARM):
        raise Violation(
            what(worst),
            f"{chance[worst]:.3g} of the time, or about {chance[worst] * trials:.0f} in {trials}",
            f"{seen[worst]:.3g} of the time, or {seen[worst] * trials:.0f} in {trials}",
            kind,
        )


def expect_spread(what: str, values: Array, std: float, kind: str) -> None:
    """`values` must be plausible as independent normal draws with mean 0 and this `std`."""
    ratio = max(float(np.mean((values / std) ** 2)), 1e-300)
    if not values.size * (ratio - 1 - math.log(ratio)) / 2 <= math.log(2 / FALSE_ALARM):
        seen = f"{std * math.sqrt(ratio):.4g} in {values.size} draws"
        raise Violation(what, f"a standard deviation of {std:.4g}", seen, kind)


def _relative_entropy(seen: Array, chance: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(seen <= 0, 0.0, seen * np.log(seen / chance))
