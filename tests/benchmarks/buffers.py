"""Vector, prioritised, stacked and saved buffers, against Tianshou's, on one thread.

Arguments pick parts: prioritized, vector, stacks, saving.
"""

import sys
import tempfile
import tracemalloc

import numpy as np
import tianshou.data
import torch

import rlspec
from tests.benchmarks.race import race

ROWS, BATCH, ENVIRONMENTS = 1_000_000, 256, 16


def steps(count, shape=(17,), dtype=np.float32):
    """Episodes of 1,000 steps."""
    generator = np.random.default_rng(0)
    obs = generator.integers(256, size=(count + 1, *shape), dtype=np.uint8).astype(dtype)
    return {
        "obs": obs[:-1],
        "act": generator.random((count, 6), np.float32),
        "rew": generator.random(count, np.float32),
        "terminated": np.zeros(count, bool),
        "truncated": np.arange(count) % 1000 == 999,
        "obs_next": obs[1:],
    }


def filled(buffer, rows):
    """Fill one of Tianshou's buffers, which have no bulk write, as its `from_data` does."""
    buffer.set_batch(tianshou.data.Batch(rows, done=rows["truncated"]))
    buffer._size = len(rows["rew"])
    buffer.last_index = np.array([len(buffer) - 1])
    return buffer


def prioritized_buffer(size):
    buffer, rows = rlspec.PrioritizedReplayBuffer(size, 0.6, 0.4), steps(ROWS)
    while len(buffer) < size:
        buffer.extend(rows)
    return buffer


def prioritized():
    def sample_and_update(buffer):
        generator = np.random.default_rng(0)
        buffer.update_weight(np.arange(len(buffer)), generator.random(len(buffer)))
        return lambda: buffer.update_weight(buffer.sample(BATCH)[1], generator.random(BATCH))

    theirs = filled(tianshou.data.PrioritizedReplayBuffer(ROWS, 0.6, 0.4), steps(ROWS))
    ours = sample_and_update(prioritized_buffer(ROWS))
    title = "prioritised sample(256) with its update"
    race(title, {"Tianshou": sample_and_update(theirs), "rlspec": ours}, 100)
    large = sample_and_update(prioritized_buffer(10 * ROWS))
    race(title, {"1 million rows": ours, "10 million rows": large}, 100)


def vector():
    ours = rlspec.VectorReplayBuffer(ROWS, ENVIRONMENTS)
    theirs = tianshou.data.VectorReplayBuffer(ROWS, ENVIRONMENTS)
    step, ids = steps(ENVIRONMENTS), np.arange(ENVIRONMENTS)
    our_step, their_step = rlspec.Batch(step), tianshou.data.Batch(step)
    contenders = {
        "rlspec": lambda: ours.add(our_step),
        "rlspec, with buffer_ids": lambda: ours.add(our_step, ids),
        "Tianshou": lambda: theirs.add(their_step),
    }
    race("a step of 16 environments", contenders, 300)


def stacks():
    """Both give the stacks of `obs` and of `obs_next`."""
    rows = steps(20_000, (84, 84), np.uint8)
    ours = rlspec.ReplayBuffer.from_data(**rows)
    theirs = filled(tianshou.data.ReplayBuffer(len(ours), stack_num=4), rows)
    some = ours.sample_indices(BATCH)
    assert (rlspec.frame_stacks(ours, some, 4).obs == theirs[some].obs).all()
    contenders = {
        "rlspec": lambda: rlspec.frame_stacks(ours, ours.sample_indices(BATCH), 4),
        "Tianshou": lambda: theirs[ours.sample_indices(BATCH)],
    }
    race("256 stacks of four 84×84 frames", contenders, 10)


def saving():
    """tracemalloc sees numpy's memory, which the tensors of a state share."""
    vectors = rlspec.VectorReplayBuffer(ROWS, 1000)
    step = steps(1000)
    while len(vectors) < ROWS:
        vectors.add(step)
    print("state_dict() and torch.save of a million rows")
    for buffer in (rlspec.ReplayBuffer.from_data(**steps(ROWS)), vectors, prioritized_buffer(ROWS)):
        data = ROWS * sum(leaf.nbytes for _, leaf in buffer.sample(1)[0].leaves())
        tracemalloc.start()
        with tempfile.TemporaryFile() as file:
            torch.save(buffer.state_dict(), file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"  {type(buffer).__name__:24}allocates {peak / data:.3f}× the data at its peak")


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (prioritized, vector, stacks, saving)}
    for name in sys.argv[1:] or parts:
        parts[name]()
