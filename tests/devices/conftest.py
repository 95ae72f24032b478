import os

import pytest

from rlspec_properties.core import devices

DEVICE = os.environ.get("RLSPEC_DEVICE", "cuda")


@pytest.fixture(scope="session")
def device():
    """`sim` takes over the process, so ask for it only when running this folder alone."""
    if reason := devices.missing_gpu(DEVICE):
        pytest.skip(reason)
    devices.prepare(DEVICE)
    return DEVICE


@pytest.fixture
def counts(device):
    if device != "sim":
        pytest.skip("only the simulated device counts transfers")
    from rlspec_properties.core import sim

    return sim.counts
