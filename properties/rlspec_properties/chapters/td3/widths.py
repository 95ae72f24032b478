"""A small problem inside a network of fixed width.

Random wide networks land on ReLU kinks, and cannot be judged. So the further units get weights of
0: they pass nothing on, get no gradient, and leave the small network's maths as it is.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rlspec_properties.chapters.td3.diagnosis import PARTS
from rlspec_properties.chapters.td3.protocol import NetworksAdapter, Weights
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.verdicts import CannotStart, Violation


def widths_of(adapter: type[NetworksAdapter]) -> tuple[int, int] | None:
    if adapter.hidden is None:
        return None
    widths = [adapter.hidden] if isinstance(adapter.hidden, int) else list(adapter.hidden)
    if len(widths) > 2 or min(widths) < 2:
        raise CannotStart(f"hidden must be one or two widths of 2 or more, not {adapter.hidden}")
    return widths[0], widths[-1]


def wide_shapes(network: Sequence[Array], widths: tuple[int, int] | None) -> list[tuple[int, ...]]:
    if widths is None:
        return [part.shape for part in network]
    sizes = network[0].shape[1], *widths, len(network[-1])
    return [shape for fed, own in pairwise(sizes) for shape in ((own, fed), (own,))]


def widened(weights: Weights, widths: tuple[int, int] | None) -> Weights:
    """A copy, padded with zeros."""
    wide = {
        name: [np.zeros(shape, np.float32) for shape in wide_shapes(network, widths)]
        for name, network in weights.items()
    }
    for name, network in weights.items():
        for padded, part in zip(wide[name], network, strict=True):
            padded[_corner(part)] = part
    return wide


def narrowed(wide: Weights, like: Weights) -> Weights:
    """The small networks, in float64. The rest must still be 0."""
    small: dict[str, list[Array]] = {name: [] for name in like}
    for name, network in like.items():
        for told, padded, part in zip(PARTS, map(np.asarray, wide[name]), network, strict=True):
            small[name].append(padded[_corner(part)].astype(np.float64))
            if padded.shape != part.shape and _moved(padded) > _moved(small[name][-1]):
                what = f"{name}'s {told} moved in units that are switched off, and have no gradient"
                raise Violation(what, "weights of 0", "others", f"idle units move: {name}")
    return small


def _corner(part: Array) -> tuple[slice, ...]:
    return tuple(map(slice, part.shape))


def _moved(weights: Array) -> int:
    return int(np.count_nonzero(np.abs(weights) > 2**-17))
