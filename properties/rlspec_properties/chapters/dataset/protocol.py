"""The protocol for code that loads an offline dataset."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from rlspec_properties.core.declarations import NOT_EMPTY

Format: TypeAlias = Literal["hdf5", "npz", "d3rlpy", "minari"]
FORMATS: tuple[Format, ...] = ("hdf5", "npz", "d3rlpy", "minari")


class LoaderAdapter(ABC):
    """Loads one tiny local file. It must not download anything.

    The terminals in every file are true terminations, so a loader that asks may be told so.
    """

    formats: ClassVar[Annotated[Collection[str], FORMATS, NOT_EMPTY]] = ("hdf5",)
    """What it takes: D4RL's keys in "hdf5" or "npz", a "d3rlpy" 1 file, or a "minari" folder."""

    drops: ClassVar[Annotated[Collection[str], ("truncated", "tail", "last")]] = ()
    """Rows that it leaves out by design: the last of each episode that was cut short, all after
    the last flag, or the file's last. A row may always go if it would bootstrap from a next
    observation that the file lacks."""

    lacks_obs_next: ClassVar[Annotated[Collection[str], ("terminated", "truncated")]] = ()
    """It is documented to give these rows without their own `obs_next`, which is then not judged.
    That of a terminated row never is."""

    takes_time_limit: ClassVar[bool] = False
    """In a file without `timeouts`, it finds the time limits by counting steps."""

    shuffles: ClassVar[bool] = False
    """Its rows come in no particular order."""

    time_limit: int | None = None
    """With `takes_time_limit`, set before `load` to the limit of a file that has no `timeouts`."""

    @abstractmethod
    def load(self, path: Path) -> Mapping[str, Any]:
        """Return the rows as training would get them, before any scaling.

        The arrays are `obs`, `act`, `rew`, `obs_next` and `terminated`, which says that the target
        does not bootstrap. If the library keeps episodes apart, for n-step windows or slices, add
        `truncated`, true at the other rows where those stop.

        `path.parent` is a scratch folder. `MINARI_DATASETS_PATH` and `D4RL_DATASET_DIR` point at
        it, so a Minari dataset's id is `path.name`.
        """
