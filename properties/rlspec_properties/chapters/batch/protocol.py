"""The protocol for containers that convert between numpy and torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from rlspec_properties.core.verdicts import Unsupported

if TYPE_CHECKING:
    import torch


class ConverterAdapter(ABC):
    """Builds batches and converts them. `batch` is always the library's own object."""

    views: ClassVar[bool] = False
    """`to_torch` and `to_numpy` are documented to share memory with their source."""

    @abstractmethod
    def build(self, tree: dict[str, Any]) -> Any:
        """Make a batch from nested dicts of arrays, tensors and scalars, without copying."""

    def entries(self, node: Any) -> Mapping[str, object] | None:
        """Return one level of a batch, with its own children and leaves; `None` for a leaf."""
        return dict(node.items()) if hasattr(node, "items") else None

    def to_torch(self, batch: Any, dtype: torch.dtype | None, device: str) -> Any:
        """Return a converted copy."""
        raise Unsupported

    def to_numpy(self, batch: Any) -> Any:
        """Return a converted copy."""
        raise Unsupported

    def to_torch_(self, batch: Any, dtype: torch.dtype | None, device: str) -> None:
        """Convert in place."""
        raise Unsupported

    def to_numpy_(self, batch: Any) -> None:
        """Convert in place."""
        raise Unsupported

    def free_to_torch(self, value: Any, dtype: torch.dtype | None, device: str) -> Any:
        """Call the free function on a batch, a dict or a single leaf."""
        raise Unsupported

    def free_to_numpy(self, value: Any) -> Any:
        """Call the free function on a batch, a dict or a single leaf."""
        raise Unsupported
