"""The corners of the domain, which chance must not be trusted to reach."""

from dataclasses import replace

from rlspec_properties.chapters.buffers.inputs.cases import History, OddRow
from rlspec_properties.chapters.buffers.inputs.schema import Schema
from rlspec_properties.chapters.buffers.inputs.steps import (
    Add,
    Advance,
    Extend,
    Load,
    Prioritize,
    Read,
    Reset,
    Save,
    Step,
)
from rlspec_properties.chapters.buffers.inputs.strategies import ALL_END, ENDS

WIDE = Schema(wide=True)
UNROUND = 2**-0.02  # a discount that needs all its digits
SPREAD = Prioritize((4.0, 0.5, 2.0, 9.0, 1.5))


def episodes(*lengths: int) -> tuple[Add, ...]:
    """Episodes of these lengths, which end in each way in turn."""
    return tuple(Add(length, ENDS[1 + i % 3]) for i, length in enumerate(lengths))


def story(capacity: int, *steps: Step) -> History:
    return History(capacity, steps, WIDE)


def summed(history: History, horizon: int = 3) -> History:
    return replace(history, horizon=horizon, gamma=UNROUND)


# How full it is

PART_FILLED = story(8, Add(5))
FULL = story(3, Add(3))
WRAPPED = story(8, *episodes(4, 3, 2), Read(), Add(2, "truncated"), Add(2))
# After a read, other rows bring it back to the same length and write position.
LAPPED = story(8, *episodes(2, 2), Add(4), Read(), Add(3, "truncated"), Add(5))
REUSED = story(12, *episodes(2, 2), Add(4), Read(), Reset(), Add(3, "truncated"), Add(5))
FILLS = [PART_FILLED, FULL, WRAPPED, LAPPED, REUSED]
SMALLEST = story(1, Add(), Add(2))
MANY_WRAPS = story(5, *episodes(*[3, 4, 6] * 3), Add(2))
ONE_STEP_EPISODES = story(16, *episodes(1, 3, 1, 1, 1, 5, 1), Add(3))
PAST_8_BITS = story(300, *episodes(260, 9), Read(), *episodes(2, 5, 14, 130), Add(35))
IN_TRAINING = story(2500, Extend(episodes(1000, 200, 17, 283)))
PAST_16_BITS = History(70_000, (Load((Add(70_000, "terminated"),)),))
# One environment wraps while another has no row yet.
UNEVEN = replace(story(4, Advance((1,), 5), Advance((2, 0), 2), Add()), envs=3)

# What it holds

SCHEMAS = [
    replace(WRAPPED, schema=schema)
    for schema in (
        Schema("uint8", (3, 4, 4), 0, "int64", (), "float32", wide=True),
        Schema("float64", (2, 3), 0, "float64", (3,), wide=True, layout="fortran"),
        Schema("int64", (), 2, "float32", (1,), wide=True, layout="strided"),
    )
]
MISFITS = [
    OddRow(History(3, (Add(2),), schema), key, value, dtype)
    for key, schema, value, dtype in (
        ("obs", Schema("int64"), "1.9", "float64"),
        ("obs_next", Schema("float32"), "0.1", "float64"),
        ("obs", Schema("float64"), str(2**53 + 1), "int64"),
        ("obs", Schema("uint8"), "-1", "int8"),
        ("obs", Schema("float32"), "inf", "float32"),
        ("rew", Schema(rew_dtype="int64"), "1.9", "float64"),
    )
]
FLAWED = [
    OddRow(History(3, (Add(4),), Schema(obs_shape=(3,))), key, flaw="longer", bulk=bulk)
    for key in ("obs", "obs_next", "rew")
    for bulk in (False, True)
]

# How it is written

EXTENDS = [
    story(3, Extend(()), Add(2), Extend(()), Add()),
    story(4, Add(3), Extend((Add(4),)), Add()),
    story(4, Add(), Extend((Add(10),)), Add()),
    story(4, Extend(episodes(7)), Extend(episodes(2))),
    story(9, Extend((*episodes(3, 2), Add(2)))),
    story(9, *episodes(2, 2, 2), Reset(), Extend((Add(5),))),
]
LOADS = [
    story(7, Load(episodes(3, 4))),
    story(7, Load((*episodes(2, 3), Add(2))), Add(2)),
    story(3, Load((Add(3),))),
]

# Where it is saved


def saved(capacity: int, *steps: Step) -> History:
    return replace(summed(story(capacity, *steps)), alpha=0.7, beta=0.6)


LOWERED = Prioritize((2.0, 0.75, 3.0))  # after `SPREAD`, no row has the maximum of all time
AT_REST = saved(9, Add(5, "truncated"), ALL_END, SPREAD, Read(), Save(), *episodes(3), Add(2))
WRAPPED_AT_REST = saved(7, Add(7), ALL_END, Save(), Add(2))
# The write head goes on to slots in which an episode had ended.
OVER_ENDINGS = saved(6, *episodes(2, 2, 2), Save(), Add(3), Add())
MANY_EPISODES = saved(26, *episodes(*[2] * 12), ALL_END, Save(), *episodes(7, 7))
UNDER_WAY = saved(
    6,
    *episodes(4),
    Add(2),
    Advance((1,), 2),
    SPREAD,
    LOWERED,
    Save(),
    *episodes(2),
    LOWERED,
    Add(3),
)
