"""What the adapters of torch libraries share: networks, and bytes of saved state."""

import io
from typing import Any

import torch
from torch import Tensor, nn

from rlspec_properties.chapters.td3.protocol import LearnerSpec
from rlspec_properties.core.arrays import Array


def perceptron(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    layers = nn.Linear(inputs, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, outputs)
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


def optimizer_class(spec: LearnerSpec) -> Any:
    return torch.optim.SGD if spec.optimizer == "sgd" else torch.optim.Adam


def array(tensor: Tensor) -> Array:
    """Shares memory with a tensor on the CPU, so that a view stays one."""
    return tensor.detach().cpu().numpy()


def serialized(state: object) -> bytes:
    file = io.BytesIO()
    torch.save(state, file)
    return file.getvalue()


def deserialized(saved: bytes) -> Any:
    return torch.load(io.BytesIO(saved))
