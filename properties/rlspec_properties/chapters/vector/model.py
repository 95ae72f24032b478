"""A buffer for several environments, as one ring for each."""

from collections.abc import Iterable

from rlspec_properties.chapters.buffer.cases import End
from rlspec_properties.chapters.buffer.model import Ring, Window
from rlspec_properties.chapters.buffer.protocol import WritingAdapter


class Rings(Ring):
    """Rows are numbered in the order written, whatever their environment."""

    def __init__(self, capacity: int, declared: type[WritingAdapter], envs: int) -> None:
        super().__init__(capacity, declared)
        self.rings = [Ring(capacity, declared) for _ in range(envs)]
        self.rows: list[list[int]] = [[] for _ in range(envs)]  # by environment and time
        self.places: list[tuple[int, int]] = []  # the environment and time of each row
        self._leading: list[End] = []  # what environment 0 was told since the last reset

    def staggered(self, ends: list[End]) -> list[tuple[int, End]]:
        """Each environment and its ending, step by step, for these next steps of them all."""
        envs = len(self.rings)
        told: list[End] = [*[None] * envs, *self._leading[-envs:], *ends]
        steps = range(len(told) - len(ends), len(told))
        return [(env, told[step - env]) for step in steps for env in range(envs)]

    def append(self, ends: list[End]) -> None:
        self.append_rows(self.staggered(ends))
        self._leading += ends

    def append_rows(self, rows: Iterable[tuple[int, End]]) -> None:
        for env, end in rows:
            self.places.append((env, len(self.rows[env])))
            self.rows[env].append(len(self.ends))
            self.rings[env].ends.append(end)
            self.ends.append(end)

    def reset(self) -> None:
        super().reset()
        self._leading = []
        for ring in self.rings:
            ring.reset()

    def env_of(self, row: int) -> int:
        return self.places[row][0]

    def starts_episode(self, row: int) -> bool:
        env, time = self.places[row]
        return self.rings[env].starts_episode(time)

    def live(self, held_back: int = 0) -> list[int]:
        return sorted(self._by_env(held_back))

    def in_order(self) -> list[int]:
        return self._by_env(0)

    def may_release(self, rows: list[int], held_back: int) -> bool:
        places = [self.places[row] for row in rows]
        return all(
            ring.may_release([time for own, time in places if own == env], held_back)
            for env, ring in enumerate(self.rings)
        )

    def has_obs_next(self, row: int) -> bool:
        env, time = self.places[row]
        return self.rings[env].has_obs_next(time)

    def window(self, row: int, horizon: int) -> Window:
        env, time = self.places[row]
        own = self.rings[env].window(time, horizon)
        return Window([self.rows[env][each] for each in own.rows], own.stop)

    def _by_env(self, held_back: int) -> list[int]:
        pairs = zip(self.rings, self.rows, strict=True)
        return [rows[time] for ring, rows in pairs for time in ring.live(held_back)]
