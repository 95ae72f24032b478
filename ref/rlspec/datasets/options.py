"""What the caller says about a file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from numpy.typing import ArrayLike

from rlspec.datasets.keys import SPELLINGS, field_of
from rlspec.settings import whole_number

Terminals = Literal["termination", "truncation", "ending", "goal"]


@dataclass
class Options:
    """The arguments of `read_dataset` of the same names, checked before the file is opened."""

    terminals: Terminals | None = None
    time_limit: int | None = None
    columns: Mapping[str, str | ArrayLike] = field(default_factory=dict)
    ignore: Collection[str] = ()
    rows: int | None = None

    def __post_init__(self) -> None:
        meanings = get_args(Terminals)
        if self.terminals is not None and self.terminals not in meanings:
            raise ValueError(f"terminals must be one of {meanings}, got {self.terminals!r}")
        if self.time_limit is not None:
            whole_number("time_limit", self.time_limit, minimum=1)
        if self.rows is not None:
            whole_number("rows", self.rows, minimum=1)
        if isinstance(self.ignore, str):
            self.ignore = [self.ignore]
        if not isinstance(self.ignore, Collection):
            raise TypeError(f"ignore must be a list of keys, got {self.ignore!r}")
        self._check_columns()

    def _check_columns(self) -> None:
        if not isinstance(self.columns, Mapping):
            kind = type(self.columns).__name__
            raise TypeError(f"columns must be a dict, such as {{'timeouts': 'cut'}}, got a {kind}")
        fields = [field_of(name) for name in self.columns]
        if "" in fields or len(set(fields)) < len(fields):
            names = [spellings[0] for spellings in SPELLINGS.values()]
            raise ValueError(f"columns must name each of {names} at most once: {[*self.columns]}")
