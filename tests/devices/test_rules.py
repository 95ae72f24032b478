import random

import pytest
import torch

from rlspec_properties import BufferAdapter
from rlspec_properties.adapters.ref import TD3, Converter
from rlspec_properties.core.rows import select
from rlspec_properties.runner.settings import Settings
from tests.adapters import stacked
from tests.reference.test_td3 import learner, steps, trained, weights
from tests.specimen import check, not_passing, specimens


@pytest.mark.parametrize("specimen", [each for each in specimens() if each.needs_device], ids=str)
def test_a_device_fault_is_caught(specimen, device):
    result = specimen.check(device=device, examples=Settings.of(device, 0, None).examples)
    assert result.outcome == "fail"
    assert specimen.says in result.message


def on(device):
    networks = {
        name: getattr(learner(), name).to(device) for name in ("policy", "critic", "critic2")
    }
    return learner(**networks)


def test_a_seed_gives_the_same_run_as_on_the_cpu(device):
    torch.testing.assert_close(
        weights(trained(on(device), 4)).cpu(), weights(trained(learner(), 4))
    )


def test_an_update_moves_each_column_once_and_reads_nothing_back(device, counts):
    algorithm = on(device)
    data = algorithm.process_buffer(steps())
    for _ in range(4):
        counts.clear()
        stats = algorithm.update(data, 3)
        assert counts == {"to device": 6}  # five columns, and the noise
    assert isinstance(stats.actor_loss, float)
    assert counts == {"to device": 6, "read": 1}


class Exotic:
    @staticmethod
    def by_way_of_sparse(tensor):
        return tensor.to_sparse().to_dense()


class NeedsWhatTheSimulationLacks(Converter):
    def to_torch(self, batch, dtype, device):
        Exotic.by_way_of_sparse(torch.ones(1).to(device))
        return super().to_torch(batch, dtype, device)


def test_a_gap_in_the_simulation_is_no_failure(device, counts):
    result = check(NeedsWhatTheSimulationLacks, "batch.converts-all", device=device, examples=2)
    assert (result.failures, result.thin) == ((), True)  # an input may need no `to_torch`
    assert "simulated device cannot" in result.message


def test_targets_may_move_by_assigning_their_data(device, monkeypatch):
    def polyak_step(target, network, tau):
        for lagging, weight in zip(target.parameters(), network.parameters(), strict=True):
            lagging.data = (1 - tau) * lagging.data + tau * weight.data

    monkeypatch.setattr("rlspec.td3.polyak_step", polyak_step)
    assert not not_passing(TD3, "td3.polyak", device=device, examples=2)


class IndexedRing:
    """Keeps the numbers of its rows on a device, and writes them all with one assignment."""

    def __init__(self, capacity, device):
        self.rows, self.slots = [], torch.zeros(capacity, dtype=torch.long, device=device)

    def extend(self, rows):
        numbers = torch.arange(len(self.rows), len(self.rows) + len(rows["rew"]))
        self.slots[numbers % len(self.slots)] = numbers.to(self.slots.device)
        self.rows += [select(rows, at) for at in range(len(numbers))]

    def held(self):
        return [self.rows[number] for number in self.slots.tolist()[: len(self.rows)]]


class RepeatsAnIndex(BufferAdapter):
    seeding = "global"

    def __init__(self, spec):
        self.ring = IndexedRing(spec.capacity, spec.device)

    def __len__(self):
        return len(self.ring.held())

    def add(self, row):
        self.extend(select(row, None))

    def extend(self, rows):
        self.ring.extend(rows)

    def sample(self, count):
        return stacked(random.choices(self.ring.held(), k=count))


def test_a_write_past_the_capacity_is_a_race_on_a_device_and_fails_that_rule_alone(device, counts):
    found = not_passing(RepeatsAnIndex, "buffer.bulk", device=device, examples=2, shrink=False)
    assert found == {"buffer.bulk-threads": "fail"}
