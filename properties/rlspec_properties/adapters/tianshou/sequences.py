"""Tianshou's `stack_num`."""

from typing import Any, ClassVar

from tianshou import data

from rlspec_properties.adapters.by_name import sampled
from rlspec_properties.adapters.tianshou import Buffer
from rlspec_properties.chapters.buffer.protocol import BufferAdapter
from rlspec_properties.chapters.sequence.protocol import SequenceSpec, StackAdapter
from rlspec_properties.chapters.sequence.stacking import FRAMES, by_leaf
from rlspec_properties.chapters.vector.protocol import VectorWritingAdapter
from rlspec_properties.core.arrays import Array
from rlspec_properties.core.rows import Row, Rows


class Stacks(StackAdapter):
    options: ClassVar[dict[str, bool]] = {}
    seeding = Buffer.seeding
    obs_depths = (0, 1, 2)

    def __init__(self, spec: SequenceSpec) -> None:
        self.seed = spec.seed
        seed = {"random_seed": spec.seed} if self.seeding == "own" else {}
        self.buffer = self.build(spec, stack_num=spec.window, **self.options, **seed)

    def build(self, spec: SequenceSpec, **settings: int) -> Any:
        return data.ReplayBuffer(spec.capacity, **settings)

    def add(self, row: Row) -> None:
        self.buffer.add(data.Batch(dict(row)))

    def reset(self) -> None:
        self.buffer.reset()

    def stacks(self, count: int) -> Rows:
        rows = sampled(self.buffer, count)
        if self.buffer.stack_num > 1:
            return rows
        return {**rows, **{key: by_leaf(lambda one: one[:, None], rows[key]) for key in FRAMES}}


class StackBuffer(Stacks, Buffer):
    """With the reads of a plain buffer, which give the newest frame."""

    obs_depths = (0, 1, 2)
    load = BufferAdapter.load  # from_data takes no options

    def sample(self, count: int) -> Rows:
        return self._newest(super().sample(count))

    def ordered(self) -> Rows:
        return self._newest(super().ordered())

    def shuffled(self) -> Rows:
        return self._newest(super().shuffled())

    def get(self, index: Array) -> Rows:
        return self._newest(super().get(index))

    def _newest(self, rows: Rows) -> Rows:
        if self.buffer.stack_num == 1:
            return rows
        return {**rows, **{key: by_leaf(lambda stack: stack[:, -1], rows[key]) for key in FRAMES}}


class FullStacks(Stacks):
    options: ClassVar[dict[str, bool]] = {"sample_avail": True}
    drops_short = True


class VectorStacks(Stacks, VectorWritingAdapter):
    def build(self, spec: SequenceSpec, **settings: int) -> Any:
        return data.VectorReplayBuffer(spec.capacity, spec.envs, **settings)

    def add_to(self, rows: Rows, envs: Array) -> None:
        self.buffer.add(data.Batch(dict(rows)), envs)


class FullVectorStacks(FullStacks, VectorStacks):
    pass


class AtariStacks(VectorStacks):
    """As its Atari examples set the buffer up, behind a wrapper that stacks the frames."""

    options: ClassVar[dict[str, bool]] = {"ignore_obs_next": True, "save_only_last_obs": True}
    given_stacks = True
    lacks_obs_next = ("terminated", "truncated", "newest")


SUBJECTS = {
    "ReplayBuffer(stack_num)": StackBuffer,
    "ReplayBuffer(stack_num, sample_avail)": FullStacks,
    "VectorReplayBuffer(stack_num)": VectorStacks,
    "VectorReplayBuffer(stack_num, sample_avail)": FullVectorStacks,
    "VectorReplayBuffer(stack_num, ignore_obs_next, save_only_last_obs)": AtariStacks,
}
