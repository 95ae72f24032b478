"""Telling an algorithm when it has been built and when it is used, with no code in its class."""

import inspect
from abc import ABCMeta
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

from torch import nn


class Lifecycle(ABCMeta):
    """Calls an instance's `_note_built` once the constructor of its subclass has returned, and its
    `_note_use` before each of its public methods, such as `update` and `act`.

    The methods that every module has, such as `to` and `eval`, are no use of it.
    """

    def __init__(
        cls, name: str, bases: tuple[type, ...], body: dict[str, object], **options: object
    ) -> None:
        super().__init__(name, bases, body, **options)
        for key, method in body.items():
            is_own = key == "forward" or not hasattr(nn.Module, key)
            if inspect.isfunction(method) and is_own and not key.startswith("_"):
                setattr(cls, key, _noting_use(method))

    # Hidden from type checkers, which would otherwise not check a constructor's arguments.
    if not TYPE_CHECKING:

        def __call__(cls, *arguments, **named):
            instance = super().__call__(*arguments, **named)
            instance._note_built()
            return instance

        @property
        def __signature__(cls):
            """Let `help` show the constructor's arguments, and not those of `__call__`."""
            return inspect.signature(cls.__init__.__get__(cls))


def _noting_use(method: Callable[..., object]) -> Callable[..., object]:
    @wraps(method)
    def noting_method(self: Any, /, *arguments: object, **named: object) -> object:
        self._note_use()
        return method(self, *arguments, **named)

    return noting_method
