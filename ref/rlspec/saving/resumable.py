"""The rule by which an algorithm is saved and resumed."""

import inspect
from abc import ABCMeta
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor, nn

from rlspec.saving import old_formats
from rlspec.saving.changes import ChangeReader, ChangeWriter, saving
from rlspec.saving.holdings import without
from rlspec.saving.packing import Packer, Unpacker
from rlspec.saving.parts import find_parts, find_weights, get_state, set_state
from rlspec.saving.snapshot import Snapshot, all_or_nothing, loading
from rlspec.settings import require_same, whole_number

STATE_FORMAT = 4


class _SnapshotAfterInit(ABCMeta):
    """Takes a snapshot of each new instance, once the constructor of its subclass has returned."""

    # Hidden from type checkers, which would otherwise not check a constructor's arguments.
    if not TYPE_CHECKING:

        def __call__(cls, *arguments, **named):
            instance = super().__call__(*arguments, **named)
            instance._as_built = Snapshot(instance, instance._left_out())
            return instance

        @property
        def __signature__(cls):
            """Let `help` show the constructor's arguments, and not those of `__call__`."""
            return inspect.signature(cls.__init__.__get__(cls))


class Resumable(nn.Module, metaclass=_SnapshotAfterInit):
    """A module whose `state_dict()` resumes a run exactly.

    A state holds its networks, optimisers and random generators, and every other value that has
    changed since it was built; what has not changed, such as γ, stays the loader's own. If a
    changed value cannot be saved, `state_dict()` raises and names it, and listing that name in
    `not_saved` leaves it out.

    Args:
        seed: The seed of `self._generator`.
    """

    not_saved: Collection[str] = ()
    """Dotted names that a state neither saves nor replaces. They add to those of base classes."""

    _as_built: Snapshot

    def __init__(self, *, seed: int) -> None:
        super().__init__()
        self._generator = np.random.default_rng(whole_number("seed", seed, minimum=0))
        # What a load goes back to before it applies a state. It is `None` until the module first
        # trains or loads, so that what the caller sets before the first load is not undone.
        self._before_training: Snapshot | None = None
        self._names_at_first_update: set[str] | None = None

    def _settings(self) -> dict[str, object]:
        """Return the settings without which a saved state would mean something else."""
        return {}

    def _note_training(self) -> None:
        """From now on, any change may be training's, and a load undoes it."""
        if self._before_training is None:
            self._before_training = self._as_built

    def _note_update(self) -> None:
        """From now on, a new network or optimiser is one that a loader would not have."""
        if self._names_at_first_update is None:
            self._note_training()
            self._names_at_first_update = set(self._as_built.holdings(self, self._left_out()))

    def _left_out(self) -> set[str]:
        owners = [self, *type(self).__mro__]
        return {name for owner in owners for name in vars(owner).get("not_saved", ())}

    def _all_or_nothing(self) -> AbstractContextManager[None]:
        """Return a context that puts the module back as it was if its block raises."""
        return all_or_nothing(self, self._left_out())

    def get_extra_state(self) -> dict[str, Any]:
        """Return all that torch does not save by itself. `state_dict()` calls this."""
        left_out = self._left_out()
        holdings = self._as_built.holdings(self, left_out)
        parts = find_parts(self, holdings)
        part_states = {}
        for name, part in parts.items():
            with saving(name):
                part_states[name] = Packer().pack(get_state(part))
        writer = ChangeWriter(self, self._as_built, left_out, self._names_at_first_update)
        gradients = {
            name: weight.grad
            for name, weight in find_weights(holdings).items()
            if weight.grad is not None
        }
        return {
            "format": STATE_FORMAT,
            "settings": self._settings() | _class_names(parts),
            "parts": part_states,
            "changes": writer.changes(),
            "gradients": gradients,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Load what `get_extra_state` returned. `load_state_dict()` calls this."""
        left_out = self._left_out()
        parts = find_parts(self, self._as_built.holdings(self, left_out))
        if state["format"] == STATE_FORMAT:
            own_settings = self._settings() | _class_names(parts)
            saved_names = without(left_out, state["settings"])
            require_same(state["settings"], dict.fromkeys(saved_names) | own_settings)
        elif state["format"] in (1, 2, 3):
            state = old_formats.upgrade(state, self, self._settings(), parts)
        else:
            raise ValueError(f"the state has format {state['format']}; this rlspec reads 1 to 4")

        self._load_changes(without(left_out, state["changes"]), left_out)
        holdings = self._as_built.holdings(self, left_out)
        restored_parts = find_parts(self, holdings)
        # Undoing this module's training may have brought back a part that it had replaced.
        require_same(_class_names(parts), _class_names(restored_parts))
        for name, part in restored_parts.items():
            with loading(name):
                set_state(part, Unpacker().unpack(state["parts"][name]))
        for name, weight in find_weights(holdings).items():
            _load_gradient(weight, state["gradients"].get(name))

    def _load_changes(self, changes: Mapping[str, Any], left_out: Collection[str]) -> None:
        """Undo this module's own training, and make the saved run's changes instead."""
        if self._before_training is None:
            self._before_training = self._as_built.retaken(self, left_out)
        reader = ChangeReader(self, self._before_training, left_out)
        records = {name: reader.record(name, change) for name, change in changes.items()}
        self._before_training.restore(self, left_out, records)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Load a saved state whole, or raise and change nothing.

        Args:
            state_dict: What `state_dict()` returned.
            strict: Whether every key must be there. With `False`, weights alone can be loaded,
                from which a run does not resume exactly.
            assign: Must be `False`.
        """
        if assign:
            raise ValueError("assign=True would leave the optimisers with the old parameters")
        if strict and "_extra_state" not in state_dict:
            raise RuntimeError(
                "the state has weights alone, from which a run would not resume exactly: "
                "pass strict=False to load them"
            )
        with self._all_or_nothing():
            return super().load_state_dict(state_dict, strict)


def _class_names(parts: Mapping[str, object]) -> dict[str, object]:
    return {name: type(part).__name__ for name, part in parts.items()}


def _load_gradient(weight: Tensor, gradient: Tensor | None) -> None:
    """Load a gradient, which an algorithm may be accumulating over several updates."""
    # If the shapes differ, the load fails once it reaches the weight, with a better message.
    if gradient is not None and gradient.shape == weight.shape:
        weight.grad = gradient.to(weight.device, weight.dtype, copy=True)
    else:
        weight.grad = None
