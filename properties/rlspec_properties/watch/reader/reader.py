"""The hooks in torch through which every operation, backward pass and optimiser step is seen."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook as after_steps
from torch.optim.optimizer import register_optimizer_step_pre_hook as before_steps
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from rlspec_properties.watch.own_work import give_up, own_work
from rlspec_properties.watch.plan import Plan
from rlspec_properties.watch.probe.journal import Journal
from rlspec_properties.watch.reader import tensors
from rlspec_properties.watch.reader.freshness import Freshness
from rlspec_properties.watch.reader.gradients import BackwardPass, Gradients
from rlspec_properties.watch.reader.learner.idle import IdleWeights
from rlspec_properties.watch.reader.learner.learner import Learner
from rlspec_properties.watch.reader.losses import Losses, LossParts
from rlspec_properties.watch.reader.networks import Networks
from rlspec_properties.watch.reader.nodes import Node, lineage
from rlspec_properties.watch.reader.sources import Sources
from rlspec_properties.watch.reader.tape import Tape
from rlspec_properties.watch.reader.updates import Updates
from rlspec_properties.watch.record import Evidence, Record, load_setting
from rlspec_properties.watch.stopping import has_seen_enough

SAME_AS = {"radd": "add", "iadd": "add", "rmul": "mul", "imul": "mul", "isub": "sub"}
# These take a tensor for its shape or its type, and not for its values.
FRESH = ("_like", "new_zeros", "new_ones", "new_full", "new_empty", "new_tensor")
ATTRIBUTES = {"data", "T", "mT"}  # the others, such as `shape` and `grad`, are no operations
QUESTIONS = {"size", "dim", "numel", "len", "item", "numpy", "tolist", "bool", "set"}
IN_PLACE = {f"__{op}__" for op in ("setitem", "iadd", "isub", "imul", "idiv", "itruediv", "ipow")}
GRAPHED = (
    "The script captures a CUDA graph, whose updates run without Python and cannot be read. "
    "Switch that off with the script's own flag."
)
MAPPED = f"The script uses vmap, which rlspec cannot read under torch {torch.__version__}."


class Reader(TorchFunctionMode):
    def __init__(self, scratch: Path, plan: Plan) -> None:
        super().__init__()
        self._scratch, self._plan = scratch, plan
        self._record = Record()
        journal = Journal(scratch)
        self._sources = Sources(journal)
        self._tape, self._losses = Tape(self._sources), Losses()
        self._gradients, self._networks = Gradients(self._record), Networks(self._record)
        self._updates = Updates(scratch, self._record, journal, self._tape, self._networks)
        self._learner = Learner(self._record, self._tape, self._networks)
        self._idle, self._freshness = IdleWeights(self._record), Freshness(self._record, journal)
        self._open_steps: Counter[int] = Counter()  # a subclass may call its parent's `step`
        self._stepping: set[int] = set()  # the optimisers that have their gradients by now
        self._watched: int | None = None
        self._lock = threading.RLock()

    def install(self) -> None:
        before_steps(self._before_step)
        after_steps(self._after_step)
        self.__enter__()  # type: ignore[no-untyped-call]
        torch.cuda.CUDAGraph.capture_begin = lambda *_, **__: give_up(GRAPHED)  # type: ignore[method-assign]
        if not tensors.CAN_READ_VMAP:
            torch.vmap = torch.func.vmap = lambda *_, **__: give_up(MAPPED)
        _show_custom_functions()
        start = threading.Thread.start

        def start_watched(thread: threading.Thread) -> None:
            """A mode holds for one thread only."""
            run = thread.run

            def watched() -> None:
                with self:
                    run()

            thread.run = watched  # type: ignore[method-assign]
            start(thread)

        threading.Thread.start = start_watched  # type: ignore[assignment]

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
            name = name if name in ATTRIBUTES else ""
        op, in_place = _plain(name)
        if op == "backward" or func is torch.autograd.grad:
            return self._backward(func, args, kwargs)
        if not op or self._stepping or kwargs.get("out") is not None:
            return func(*args, **kwargs)
        with own_work(), self._lock:
            if op == "copy" and isinstance(args[0], nn.Parameter):
                self._idle.loaded(args[0])
            in_place |= bool(kwargs.get("inplace"))
            begun = self._tape.begin(op, in_place, func, args, kwargs)
        out = func(*args, **kwargs)
        if begun:
            with own_work(), self._lock:
                self._tape.end(begun, out)
                self._losses.expect_backward(begun, out)
        return out

    def _backward(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        losses, only = tensors.among(args[:1]), tensors.among([kwargs.get("inputs")])
        # With a gradient of the script's own, the loss does not tell which way is down.
        is_plain = len(tensors.among([args, kwargs])) == 1 + len(only)
        with self._own_work():
            self._losses.passed, reached = LossParts(), list[Tensor]()
            if func is not torch.autograd.grad:
                reached = self._gradients.before_backward(losses, only)
        out = func(*args, **kwargs)
        with self._own_work():
            self._read_pass(list(filter(None, map(self._tape.find, losses))), reached, is_plain)
        return out

    def _read_pass(self, losses: list[Node], reached: list[Tensor], is_plain: bool) -> None:
        this, passed = BackwardPass(tensors.caller()), self._losses.passed
        self._record.backward_passes += 1
        self._record.counts[Evidence.NAMED_BATCH] = self._sources.named_batches
        self._updates.read(passed, this)
        self._freshness.read(lineage(losses))
        self._gradients.heads = self._updates.heads
        self._gradients.after_backward(reached, this)
        loss = losses[0] if losses and reached and is_plain else None
        self._learner.read(loss, reached, passed.terms, self._updates.fitted)
        critics = self._learner.roles.critic_heads
        self._idle.after_backward(reached, passed.terms, critics, this.where)
        self._tape.end_pass(losses)
        self._losses.passed = LossParts()
        if not self._record.optimiser_steps:  # it may step its weights by hand
            self._report()

    def _before_step(
        self, optimiser: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        self._open_steps[id(optimiser)] += 1
        if self._open_steps[id(optimiser)] > 1:
            return args, kwargs
        with self._own_work():
            self._networks.before_step(_weights(optimiser))
        if callable(closure := kwargs.get("closure")):
            return args, {**kwargs, "closure": partial(self._evaluate, optimiser, closure)}
        if args[1:] and callable(args[1]):
            return (args[0], partial(self._evaluate, optimiser, args[1]), *args[2:]), kwargs
        self._take_gradients(optimiser)
        return args, kwargs

    def _evaluate(
        self, optimiser: Optimizer, closure: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        """A step with a closure applies the gradients that each call of it leaves."""
        self._stepping.discard(id(optimiser))
        loss = closure(*args, **kwargs)
        self._take_gradients(optimiser)
        return loss

    def _take_gradients(self, optimiser: Optimizer) -> None:
        with self._own_work():
            self._gradients.before_step(optimiser, tensors.caller())
            self._learner.before_step(optimiser)
            self._idle.before_step(optimiser)
        self._stepping.add(id(optimiser))

    def _after_step(self, optimiser: Optimizer, args: Sequence[Any], kwargs: Any) -> None:
        self._open_steps -= Counter([id(optimiser)])
        self._stepping &= self._open_steps.keys()
        if not self._stepping:
            with self._own_work():
                self._networks.after_step(_weights(optimiser))
                self._updates.stepped()
                self._report()

    def _report(self) -> None:
        if not self._is_learner():
            return
        record = self._record
        record.setting = record.setting or load_setting(self._scratch)
        record.stopped = has_seen_enough(record, self._updates.wants_more(), self._plan)
        record.save(self._scratch)
        if record.stopped:
            os._exit(0)  # no exception, since a script may catch any, and then save its model

    def _is_learner(self) -> bool:
        """Of several processes that train, the first is watched."""
        claim = self._scratch / "learner"
        if self._watched is None:
            with suppress(FileExistsError):
                claim.symlink_to(str(os.getpid()))
            self._watched = int(claim.readlink().name)
        return self._watched == os.getpid()

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        with (
            own_work(),
            self._lock,
            torch._C.DisableTorchFunction(),  # it has no public name
            np.errstate(all="ignore"),
            torch.enable_grad(),
            tensors.without_autocast(),
        ):
            yield


def _weights(optimiser: Optimizer) -> list[Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


def _show_custom_functions() -> None:
    """Make each `autograd.Function` one operation, since its gradient is not that of its parts."""
    real = vars(torch.autograd.Function)["apply"].__func__

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function((None,)):  # which is true of any value while a mode is on
            return handle_torch_function(apply, (), cls, *args, **kwargs)
        return real(cls, *args, **kwargs)

    torch.autograd.Function.apply = classmethod(apply)  # type: ignore[method-assign,assignment]


@cache
def _plain(name: str) -> tuple[str, bool]:
    """One name for `add`, `add_` and `__radd__`, or none, and whether it works in place."""
    op = name.strip("_")
    if op.endswith(FRESH) or op in QUESTIONS or name in ("normal_", "uniform_"):
        return "", False
    return SAME_AS.get(op, op), name in IN_PLACE or (name.endswith("_") and name[-2] != "_")
