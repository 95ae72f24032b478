"""Every kind of buffer, driven through a history beside one plain list for each environment."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlspec import (
    Batch,
    PrioritizedReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
    frame_stacks,
    n_step_windows,
    sample_slices,
)
from tests.reference.rows import columns, learner, numbers, row, through_a_file

KINDS = {
    "plain": (1, lambda size, seed=0: ReplayBuffer(size, seed)),
    "prioritised": (1, lambda size, seed=0: PrioritizedReplayBuffer(size, 0.5, 1, seed)),
    "vector": (3, lambda size, seed=0: VectorReplayBuffer(3 * size, 3, seed)),
}
ENDINGS = st.sampled_from([(False, False)] * 4 + [(True, False), (False, True), (True, True)])
WRITES = st.lists(st.tuples(st.integers(0, 2), ENDINGS), min_size=1, unique_by=lambda w: w[0])
OTHERS = st.sampled_from(["end", "save", "pickle", "relabel", "prioritise", "reset"])
HISTORIES = st.lists(st.lists(WRITES, min_size=1, max_size=5) | OTHERS, min_size=3, max_size=12)


class Lists:
    def __init__(self, environments, size):
        self.size, self.count = size, 0
        self.written = [[] for _ in range(environments)]

    def add(self, environment, ending):
        self.count += 1
        ring = self.written[environment]
        fields = row(self.count, rew=self.count, terminated=ending[0], truncated=ending[1])
        fields["obs_next"] = np.float32([-self.count])
        slot = environment * self.size + len(ring) % self.size
        ring.append({"fields": fields, "slot": slot, "number": self.count, "priority": None})
        return ring[-1]

    def held(self):
        return [step for ring in self.written for step in ring[-self.size :]]

    def around(self):
        """For each held step: its episode up to it, and from it on."""
        for ring in self.written:
            episodes = [[]]
            for step in ring[-self.size :]:
                episodes[-1].append(step)
                if step["fields"]["terminated"] or step["fields"]["truncated"]:
                    episodes.append([])
            yield from ((e[: at + 1], e[at:]) for e in episodes for at in range(len(e)))


def played(kind, size, history):
    environments, make = KINDS[kind]
    buffer, model, top = make(size), Lists(environments, size), 1
    for event in history:
        if event == "end":
            buffer.end_episodes()
            for newest in (ring[-1]["fields"] for ring in model.written if ring):
                newest["truncated"] |= not newest["terminated"]
        elif event == "save":
            state, buffer = through_a_file(buffer.state_dict()), make(size, seed=9)
            buffer.load_state_dict(state)
        elif event == "pickle":
            buffer = pickle.loads(pickle.dumps(buffer))
        elif event == "relabel":
            buffer.set_batch(Batch(buffer[:], rew=[-s["number"] for s in model.held()]))
            for step in model.held():
                step["fields"]["rew"] = -step["number"]
        elif event == "reset":
            buffer.reset()
            model, top = Lists(environments, size), 1
        elif event == "prioritise":
            for step in model.held()[::2] if kind == "prioritised" else ():
                step["priority"] = step["number"] % 5 + 0.5
                top = max(top, step["priority"])
                buffer.update_weight([step["slot"]], [step["priority"]])
        else:
            for write in event:
                added = [model.add(e % environments, ending) for e, ending in write]
                rows = columns(*(step["fields"] for step in added))
                if kind == "vector":
                    slots = buffer.add(rows, [e for e, _ in write])
                else:
                    slots = buffer.extend(rows) if len(rows) > 1 else buffer.add(rows[0])
                assert slots.tolist() == [step["slot"] for step in added]
                for step in added:
                    step["priority"] = top
    return buffer, model


def padded(steps, length):
    return ([steps[0]] * length + steps)[-length:]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(size=st.integers(1, 6), history=HISTORIES, n=st.integers(1, 4))
def test_every_read_agrees_with_the_lists(kind, size, history, n):
    buffer, model = played(kind, size, history)
    held = model.held()
    slots = [step["slot"] for step in held]
    assert (len(buffer), buffer.sample_indices(0).tolist()) == (len(held), slots)
    assert sorted(buffer.sample_indices(None)) == sorted(slots)
    for dead in set(range(-1, buffer.capacity + 1)) - set(slots):
        with pytest.raises(IndexError):
            buffer[dead]
    if not held:
        return
    for key in held[0]["fields"]:
        np.testing.assert_array_equal(buffer[:][key], [step["fields"][key] for step in held])
    if kind == "prioritised":
        priorities = np.array([step["priority"] for step in held])
        np.testing.assert_allclose(
            buffer.sample(0)[0].weight, (min(priorities) / priorities) ** 0.5
        )

    windows = n_step_windows(buffer, np.array(slots), 0.5, n)
    stacks, pasts = frame_stacks(buffer, slots, n), {}
    for at, (past, future) in enumerate(model.around()):
        ahead, frames = future[:n], [step["number"] for step in padded(past, n)]
        assert windows.rew_sum[at] == sum(0.5**i * s["fields"]["rew"] for i, s in enumerate(ahead))
        assert windows.discount[at] == (
            0 if ahead[-1]["fields"]["terminated"] else 0.5 ** len(ahead)
        )
        assert windows.last[at] == ahead[-1]["slot"]
        assert stacks.obs[at, :, 0].tolist() == frames
        assert stacks.obs_next[at, :, 0].tolist() == [*frames[1:], -frames[-1]]
        pasts[slots[at]] = past

    slices = sample_slices(buffer, 8, n)
    for rows, indices, mask in zip(slices.rows, slices.indices, slices.mask, strict=True):
        past = pasts[indices[-1]]
        assert indices.tolist() == [step["slot"] for step in padded(past, n)]
        assert numbers(rows) == [step["number"] for step in padded(past, n)]
        assert mask.tolist() == [n - at <= len(past) for at in range(n)]


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(size=st.integers(1, 6), history=HISTORIES, last=WRITES)
def test_processing_a_vector_buffer_keeps_environments_apart(size, history, last):
    source, _ = played("vector", size, [*history, [last]])
    algorithm, slots = learner(gamma=0.5, n_step_return_horizon=3), source.sample_indices(0)
    once = algorithm.process_buffer(source)
    for data in (once, algorithm.process_buffer(once)):
        assert numbers(data) == numbers(source)
        assert (data[:].prepared.rew_sum == n_step_windows(source, slots, 0.5, 3).rew_sum).all()
        assert (frame_stacks(data, slice(None), 3).obs == frame_stacks(source, slots, 3).obs).all()
