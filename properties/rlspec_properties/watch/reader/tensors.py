"""Looking at a script's tensors without disturbing them."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlspec_properties.watch.probe.names import Floats

Layout = tuple[tuple[int, ...], tuple[int, ...], int]  # shape, strides and offset

SAMPLED = 256
# torch has no public way to look under `vmap`. A script without `vmap` needs none of these names.
_functorch: Any = getattr(torch._C, "_functorch", None)
_outside_vmap: Any = getattr(torch._C, "_DisableFuncTorch", nullcontext)
CAN_READ_VMAP = _outside_vmap is not nullcontext and all(
    hasattr(_functorch, name) for name in ("is_batchedtensor", "maybe_get_bdim", "get_unwrapped")
)
_PLUMBING = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parents[1]) + "/")


def is_mapped(tensor: Tensor) -> bool:
    return CAN_READ_VMAP and bool(_functorch.is_batchedtensor(tensor))


def mapped_axis(tensor: Tensor) -> int | None:
    return int(_functorch.maybe_get_bdim(tensor)) if is_mapped(tensor) else None


def bare(tensor: Tensor) -> Tensor:
    """The tensor under the wrappers of `vmap`, with the mapped axes in it."""
    while is_mapped(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def kept(tensor: Tensor, copy: bool) -> Tensor:
    """Its values outside any graph and any `vmap`, with the mapped axes first."""
    if not is_mapped(tensor):
        return tensor.detach().clone() if copy else tensor.detach()
    with _outside_vmap():
        while is_mapped(tensor):
            axis = _functorch.maybe_get_bdim(tensor)
            tensor = _functorch.get_unwrapped(tensor).movedim(axis, 0)
        return tensor.detach().clone() if copy else tensor.detach()


def numbers(tensor: Tensor) -> Floats:
    with _outside_vmap():
        return kept(tensor, copy=False).to("cpu", torch.float64, copy=True).numpy()


def sample(weight: Tensor) -> Floats:
    """Enough of its entries to tell how it moves."""
    flat = weight.detach().reshape(-1)
    return numbers(flat[:: len(flat) // SAMPLED + 1 | 1])


def by_row(values: Floats, rows: int) -> Floats | None:
    """One line for each row of the batch, along the first axis that is as long."""
    if rows not in values.shape:
        return None
    return np.moveaxis(values, values.shape.index(rows), 0).reshape(rows, -1)


def among(things: Iterable[object]) -> list[Tensor]:
    found: list[Tensor] = []
    for thing in things:
        if isinstance(thing, Tensor):
            found.append(thing)
        elif isinstance(thing, list | tuple):
            found += among(thing)
        elif isinstance(thing, dict):
            found += among(thing.values())
    return found


def replaced(thing: Any, kind: type, by: Callable[[Any], object]) -> Any:
    """A copy of nested arguments, with something else for each of this kind."""
    if isinstance(thing, kind):
        return by(thing)
    if isinstance(thing, list | tuple):
        parts = [replaced(each, kind, by) for each in thing]
        return parts if isinstance(thing, list) else tuple(parts)
    if isinstance(thing, dict):
        return {key: replaced(each, kind, by) for key, each in thing.items()}
    return thing.copy() if isinstance(thing, np.ndarray) else thing


def is_weight(tensor: Tensor) -> bool:
    tensor = bare(tensor)
    trainable = isinstance(tensor, nn.Parameter) or (tensor.requires_grad and tensor.is_leaf)
    return trainable and not isinstance(tensor, nn.UninitializedParameter)


def whole(weight: Tensor) -> Tensor:
    """The tensor that an optimiser would hold, of which this may be a transpose."""
    weight = bare(weight)
    base = weight._base
    return base if base is not None and base.numel() == weight.numel() else weight


def version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def generator(device: torch.device) -> torch.Generator:
    is_cuda = device.type == "cuda"
    return torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator


def autocast_of(inputs: Sequence[Tensor]) -> tuple[str, torch.dtype] | None:
    """The autocast that applies to a call. Each kind of device has its own."""
    # A number on the CPU may stand beside tensors on a GPU, and the call then runs there.
    kind = next((each.device.type for each in inputs if not each.is_cpu), "cpu")
    is_on = torch.amp.autocast_mode.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return (kind, torch.get_autocast_dtype(kind)) if is_on else None


@contextmanager
def without_autocast() -> Iterator[None]:
    """A script may call `backward` within autocast, which must not reach a replay."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


def layout(tensor: Tensor) -> Layout:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


def viewed(base: Tensor, own: Layout, view: Layout) -> Tensor:
    """What a view of the same memory shows."""
    memory, places = _in_memory(base, own)
    return memory[places.as_strided(*view)]


def written(base: Tensor, part: Tensor, own: Layout, view: Layout) -> Tensor:
    """The base, after `part` was written into a view of it."""
    memory, places = _in_memory(base, own)
    return memory.index_put((places.as_strided(*view),), part)[places.as_strided(*own)]


def _in_memory(tensor: Tensor, own: Layout) -> tuple[Tensor, Tensor]:
    """By indices, since the gradient of `as_strided_scatter` is wrong."""
    shape, strides, offset = own
    size = offset + 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    places = torch.arange(size, device=tensor.device)
    return tensor.new_zeros(size).index_put((places.as_strided(*own),), tensor), places


def leaves(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors that would get a gradient from these."""
    found: list[Tensor] = []
    waiting: list[Any] = [tensor.grad_fn for tensor in tensors]
    seen = {None}
    while waiting:
        if (function := waiting.pop()) not in seen:
            seen.add(function)
            waiting += [earlier for earlier, _ in function.next_functions]
            if hasattr(function, "variable"):
                found.append(function.variable)
    return found


def caller() -> str:
    """The file and line, outside torch, that the present operation comes from."""
    frame: FrameType | None = sys._getframe(1)
    while frame and is_plumbing(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


@cache
def is_plumbing(file: str) -> bool:
    return file.startswith(_PLUMBING) or "/tensordict/" in file
