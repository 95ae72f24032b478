"""Sound algorithms that are not TD3, which no rule may accuse."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sac import OfflineSAC
from sac_adapter import Adapter
from sac_normalized import NormalizedSAC

from rlspec import Batch
from rlspec_properties.adapters import ref
from rlspec_properties.adapters.ref.learners import CountingTD3BC
from tests.chapters.offline.specimens import Normalizes, own
from tests.specimen import check, results


class NoiseFromTorch(OfflineSAC):
    def draw(self, obs):
        self._generator = np.random.default_rng(torch.randint(1000, ()).item())
        return super().draw(obs)


class DrawsMasksWhenProcessing(OfflineSAC):
    def _preprocess_batch(self, batch, buffer, indices):
        rows = super()._preprocess_batch(batch, buffer, indices)
        return Batch(rows, mask=self._generator.random(len(rows))).to_numpy()


class TakesNoSeed(OfflineSAC):
    def draw(self, obs):
        self._generator = np.random.default_rng()
        return super().draw(obs)


class ShufflesWithItsBuffer(Adapter):
    def update(self):
        self.sac._preprocessed = lambda batch, buffer, _: buffer.sample(None)[0]
        super().update()


class DeclaresNothing(Adapter):
    preprocesses_once = False

    def weights(self):
        return dict(self.sac.named_parameters())


class Idle(Adapter):
    def update(self):
        pass


COMPARED = {"fresh-targets", "source-untouched"}


@pytest.mark.parametrize(
    ("adapter", "unsupported"),
    [
        (Adapter, set()),
        (own(NoiseFromTorch), set()),
        (DeclaresNothing, {"source-untouched"}),
        (own(DrawsMasksWhenProcessing), COMPARED),
        (own(TakesNoSeed), COMPARED),
        (ShufflesWithItsBuffer, COMPARED),
        (Idle, {"fresh-targets"}),
    ],
)
def test_it_passes_all_that_can_be_judged(adapter, unsupported):
    found = results(adapter, examples=2)
    assert "needs TD3's formula" in found["offline.equals-off-policy"].message
    others = {rule: each.outcome for rule, each in found.items() if each.outcome != "pass"}
    never_judged = "once", "equals-off-policy", "fully-applied"
    expected = {f"offline.{rule}" for rule in (*unsupported, *never_judged)}
    assert others == dict.fromkeys(expected, "unsupported")


class AddsAColumnThatNoOffsetChanges(OfflineSAC):
    def _preprocess_batch(self, batch, buffer, indices):
        rows = super()._preprocess_batch(batch, buffer, indices)
        return Batch(rows, change=rows.obs_next - rows.obs).to_numpy()


class NormalizesWithinItsNetworks(OfflineSAC):
    """As batch normalisation does, while the targets see raw observations."""

    def _update_with_batch(self, batch):
        return super()._update_with_batch(replace(batch, obs=batch.obs - batch.obs.mean(dim=0)))


class NormalizesItsTargets(OfflineSAC):
    """The scale of the rewards has no effect on it, but only where no row bootstraps."""

    def _update_with_batch(self, batch):
        scale = (batch.rew_sum + batch.discount).abs().max()
        return super()._update_with_batch(replace(batch, rew_sum=batch.rew_sum / scale))


@pytest.mark.parametrize(
    ("cls", "outcome"),
    [
        (Normalizes, "pass"),
        (NormalizedSAC, "pass"),
        (AddsAColumnThatNoOffsetChanges, "unsupported"),
        (NormalizesWithinItsNetworks, "unsupported"),
        (NormalizesItsTargets, "unsupported"),
    ],
)
def test_only_what_processing_undoes_must_be_undone_everywhere(cls, outcome):
    assert check(own(cls), "offline.fully-applied", examples=2).outcome == outcome


class SoftTarget(CountingTD3BC):
    def _target(self, batch):
        return super()._target(batch) + 0.2 * batch.discount


def test_six_networks_with_another_target_are_not_said_to_cache_it():
    found = results(type("Soft", (ref.Offline,), {"algorithm_class": SoftTarget}), examples=2)
    formula = found.pop("offline.equals-off-policy")
    assert (formula.outcome, "other keys than TD3's" in formula.message) == ("fail", True)
    assert {each.outcome for each in found.values()} == {"pass"}
