"""What has been read from a file, under the file's own keys."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from rlspec.columns import Shape
from rlspec.datasets.keys import choose_names, field_of, is_within
from rlspec.datasets.options import Options
from rlspec.leaves import Array

Progress = Callable[[str, int, int], None]  # the part about to be read, parts done, parts in all


class Header(NamedTuple):
    """What a file says of an array before the array is read."""

    shape: Shape
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def holds_numbers(self) -> bool:
        return self.dtype.kind in "biuf"

    @property
    def holds_text(self) -> bool:
        # h5py gives strings as objects, and says so in the dtype's metadata.
        return self.dtype.kind in "SU" or self.dtype.metadata in ({"vlen": str}, {"vlen": bytes})


class Place(NamedTuple):
    """Where an array belongs: "observations/arm/angle" has the place ("obs", "arm/angle")."""

    field: str
    path: str  # within a dict; "" for a plain array


@dataclass
class Source:
    """Filled in while a file is read, so that an error can say what had been found by then."""

    options: Options
    progress: Progress = lambda part, done, total: None
    layout: str = "flat"
    shapes: dict[str, Shape] = field(default_factory=dict)  # of every key, read or not
    arrays: dict[str, Array] = field(default_factory=dict)  # the columns that were read
    places: dict[str, Place] = field(default_factory=dict)  # of those columns
    texts: dict[str, set[object]] = field(default_factory=dict)  # the values of each text leaf

    # Unread keys of a flat file that may say where episodes end. One with more entries than the
    # file has rows is not loaded, and has `None`.
    possible_flags: dict[str, Array | None] = field(default_factory=dict)
    # Unread keys of a flat file that look like next observations, each with the resets it shows.
    possible_next_observations: dict[str, Array] = field(default_factory=dict)

    # For the formats that store each episode apart.
    episodes: list[dict[str, int]] = field(default_factory=list)  # the length of each column
    uncounted_episodes: int = 0  # how many, at the end, Minari's metadata leaves out
    action_space: Any = None

    def choose_columns(self, headers: Mapping[str, Header]) -> tuple[list[str], list[str]]:
        """Decide which of the keys in `headers` are columns, and note their places.

        Return the keys that hold numbers, and the keys that hold text beside those in a dict.
        """
        self.shapes |= {key: header.shape for key, header in headers.items()}
        places = self._find_places(headers)
        numeric_fields = {
            place.field for key, place in places.items() if headers[key].holds_numbers
        }
        number_keys, text_keys = [], []
        for key, place in places.items():
            if headers[key].holds_text and place.field in numeric_fields:
                text_keys.append(key)
            else:
                require_rows_of_numbers(key, headers[key])
                number_keys.append(key)
                self.places[key] = place
        return number_keys, text_keys

    def _find_places(self, headers: Mapping[str, Header]) -> dict[str, Place]:
        unclaimed = {key: headers[key].shape for key in headers if not self._is_overruled(key)}
        parents = choose_names(unclaimed)
        for name, given in self.options.columns.items():
            if isinstance(given, str):
                parents[field_of(name)] = given

        places = {}
        for key in headers:
            for name, parent in parents.items():
                if is_within(key, parent) and not self.is_ignored(key):
                    places[key] = Place(name, key.removeprefix(parent).removeprefix("/"))
        return places

    def is_ignored(self, key: str) -> bool:
        """Whether the caller said to leave `key` unread."""
        return any(is_within(key, parent) for parent in self.options.ignore)

    def _is_overruled(self, key: str) -> bool:
        """Whether the caller ignores `key`, says what it is, or gives a column in its place."""
        for name, given in self.options.columns.items():
            if field_of(name) == field_of(key) or (
                isinstance(given, str) and is_within(key, given)
            ):
                return True
        return self.is_ignored(key)

    def note_text(self, key: str, values: Array) -> None:
        """Remember the distinct `values` of a text leaf, which a buffer cannot hold."""
        self.texts.setdefault(key, set()).update(np.ravel(values).tolist())

    def require_named_keys(self) -> None:
        """Refuse a key in the options that the file does not have."""
        column_keys = [given for given in self.options.columns.values() if isinstance(given, str)]
        for parent in (*column_keys, *self.options.ignore):
            if not any(is_within(key, parent) for key in self.shapes):
                raise ValueError(f"it has no key {parent!r}")

    def unequal_lengths(self) -> dict[str, int] | None:
        """The length of each column, in the file or in the first episode where they differ."""
        whole_file = {key: len(array) for key, array in self.arrays.items()}
        for lengths in self.episodes or [whole_file]:
            if len(set(lengths.values())) > 1:
                return lengths
        return None

    def require_equal_lengths(self) -> None:
        """Refuse columns that differ in length."""
        lengths = self.unequal_lengths()
        if lengths is not None:
            raise ValueError(f"columns differ in their numbers of rows: {lengths}")

    @property
    def row_count(self) -> int:
        return max(map(len, self.arrays.values()), default=0)

    def drop_unwanted_rows(self) -> None:
        """Keep only the first rows, if the caller said how many."""
        wanted, total = self.options.rows, self.row_count
        if wanted is None:
            return
        if wanted > total:
            raise ValueError(f"{wanted:,} rows were asked for, and it has {total:,}")
        for key, array in self.arrays.items():
            self.arrays[key] = array[:wanted]
        for key, resets in self.possible_next_observations.items():
            self.possible_next_observations[key] = resets[:wanted]
        for key, values in self.possible_flags.items():
            if values is not None and len(values) == total:
                self.possible_flags[key] = values[:wanted]


def require_rows_of_numbers(key: str, header: Header) -> None:
    """Refuse the array under `key` unless its `header` shows rows of one or more numbers."""
    if header.holds_text:
        raise ValueError(f"{key!r} must hold rows of numbers, not text")
    if header.dtype.hasobject:
        raise ValueError(f"{key!r} holds pickled objects, which are never loaded")
    if not header.holds_numbers or not header.shape or 0 in header.shape[1:]:
        raise ValueError(
            f"{key!r} must hold rows of numbers, not {header.dtype} of shape {header.shape}"
        )
