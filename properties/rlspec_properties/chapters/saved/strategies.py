"""Where in a buffer's life it is saved. A kind of buffer skips the steps that it cannot take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st

from rlspec_properties.chapters.buffer.cases import Add, History, Read, Reset, Step
from rlspec_properties.chapters.buffer.strategies import WIDE, episodes, histories
from rlspec_properties.chapters.priority.cases import Prioritize
from rlspec_properties.chapters.priority.strategies import SPREAD, of_all
from rlspec_properties.chapters.saved.cases import Checkpoint, Save
from rlspec_properties.chapters.vector.cases import Advance

MOST_WAYS = 8
AHEAD = Advance((1,), 2)
ALL_END = Advance((0, 1, 2), 2, ("terminated",) * 3)
LOWERED = Prioritize((2.0, 0.75, 3.0))  # after `SPREAD`, no row has the maximum of all time


def story(capacity: int, *steps: Step, **fields: Any) -> History:
    return History(capacity, steps, **{"schema": WIDE, "horizon": 3, "gamma": 0.9, **fields})


AT_REST = story(9, *episodes(4, 3), SPREAD, Read(), Save(), Add(3, "terminated"), Add(2))
ONE_EPISODE = story(7, Add(4, "terminated"), ALL_END, Save(), Add(5))
UNDER_WAY = story(9, Add(2, "truncated"), Add(3), AHEAD, SPREAD, LOWERED, Save(), Add(), Add(3))
WRAPPED = story(6, *episodes(4), Add(4), SPREAD, Save(), Add(2, "truncated"), LOWERED, Add(3))
FULL = story(5, Add(5, "truncated"), Read(), Save(), Add(2), Add(2, "terminated"))
BETWEEN_EPISODES = story(7, Add(9, "truncated"), ALL_END, Save(), Add(2))
AFTER_RESET = story(6, *episodes(5, 3), SPREAD, Reset(), Add(4), Save(), Add(3))
PIXELS = story(
    6,
    *episodes(4, 4),
    Read(),
    schema=replace(WIDE, obs_dtype="uint8", obs_shape=(3, 4, 4), obs_depth=2, extra=True),
)
PRECISE = story(
    5, Add(4), schema=replace(WIDE, obs_dtype="float64", act_dtype="int64", act_shape=())
)
MANY_EPISODES = story(24, *episodes(*[2] * 12), Save(), Add(12, "terminated"))
EMPTY = story(5, Save(), Add(4, "terminated"), Add(3))
EMPTIED = story(5, Add(4, "terminated"), Reset(), Save(), Add(4, "terminated"))


def each_way(*stories: History, **fields: Any) -> list[Checkpoint]:
    return [Checkpoint(each, way, **fields) for each in stories for way in range(MOST_WAYS)]


def told(*stories: History, **fields: Any) -> list[Checkpoint]:
    """For the rules that build on `saved.twin` and `saved.resume`, which find small inputs."""
    return each_way(*stories, **fields, fixed=True)


def checkpoints(used: Sequence[int] = (0,), fixed: bool = False) -> st.SearchStrategy[Checkpoint]:
    """Any history, with priorities and a save in it, and then a few more rows."""

    def assemble(
        history: History, horizon: int, last: list[Step], later: list[Step], **fields: Any
    ) -> Checkpoint:
        steps, capacity = (*history.steps, *last), history.capacity
        if last[-1] == ALL_END:  # a save between episodes, before any eviction
            capacity += sum(len(step.ends()) for step in steps)
        steps = (*steps, Save(), *later)
        history = replace(history, capacity=capacity, steps=steps, horizon=horizon)
        return Checkpoint(history, fixed=fixed, **fields)

    adds = st.builds(Add, st.integers(2, 7), st.sampled_from((None, "terminated", "truncated")))
    at_rest: list[Step] = [Add(2, "truncated"), ALL_END]
    return st.builds(
        assemble,
        histories(min_capacity=4, min_episode=2).filter(lambda history: history.size() < 50),
        st.integers(2, 4),
        st.lists(of_all | adds | st.just(AHEAD), min_size=1, max_size=3) | st.just(at_rest),
        st.lists(adds | of_all, min_size=1, max_size=3),
        way=st.integers(0, MOST_WAYS - 1),
        used=st.sampled_from(used),
    )
