"""Resuming is exact or refused, whatever an algorithm holds and however it is nested."""

import copy
import gc
import io
import itertools
import logging
import random
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from rlspec import OffPolicyAlgorithm, ReplayBuffer, polyak_step, target_copy
from tests.reference.rows import learner, row, steps, through_a_file, weights

# Things that training changes. Each has a `make(seed)`, and a `step(thing, x)` that returns the
# thing to hold next and a number that depends on all of its past.


def added_in_place(values, x):
    values += x
    return values, float(values.sum())


def replaced(value, x):
    new = value * 0.5 + x
    return new, float(new)


def appended(history, x):
    history.append(x)
    return history, sum(history)


def counted(counts, x):
    counts[round(x)] = counts.get(round(x), 0) + 1
    return counts, sum(key * position * n for position, (key, n) in enumerate(counts.items(), 1))


def collected(seen, x):
    seen.add(round(x))
    return seen, sum(seen)


def make_learner(seed):
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(1, 2), nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(network.parameters(), np.float32(0.1))
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.cos(step / 9))
    return [(optimizer, scheduler), network, target_copy(network)]


def step_learner(parts, x):
    """It accumulates gradients over two updates, and freezes a weight after the first step."""
    (optimizer, scheduler), network, target = parts
    inputs = torch.tensor([[x], [1.0], [-2.0]])
    loss = (network(inputs) - target(inputs) - 1).square().mean()
    loss.backward()
    if network[1].num_batches_tracked % 2 == 0:
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        polyak_step(target, network, 0.5)
        if scheduler.last_epoch == 1:
            network[1].bias.requires_grad_(False)
    return parts, loss.item()


class WarmsUp(torch.optim.SGD):
    """It alone holds its weight, and its `state_dict()` omits its counter."""

    steps = 0


def warmed_up(optimizer, x):
    (weight,) = optimizer.param_groups[0]["params"]
    optimizer.steps += 1
    weight.grad = torch.tensor(x * optimizer.steps)
    optimizer.step()
    return optimizer, weight.item()


def make_temperature(seed):
    log_alpha = torch.tensor(seed / 2, requires_grad=True)
    return SimpleNamespace(log=log_alpha, alpha=1.0, optimizer=torch.optim.RMSprop([log_alpha]))


def step_temperature(temperature, x):
    result = float(torch.as_tensor(temperature.alpha).detach())
    temperature.optimizer.zero_grad()
    (temperature.log * (x + 1)).backward()
    temperature.optimizer.step()
    temperature.alpha = temperature.log.exp()  # it has a graph
    return temperature, result


def swapped(pair, x):
    pair["front"], pair["back"] = pair["back"], pair["front"]
    pair["front"] += x
    return pair, float(pair["front"][0] - 2 * pair["back"][0])


def shared_later(holder, x):
    """Training makes an array, holds it twice, and changes it through one name."""
    if holder is None:
        array = np.zeros(1)
        holder = {"one": array, "other": (array,)}
    holder["one"] += x
    return holder, float(holder["other"][0][0])


def shifted(holder, x):
    """What was there moves to another place, and a new array takes its name."""
    holder.previous, holder.current = [holder.current], holder.current + x
    holder.previous[0] *= 2
    return holder, float(holder.current[0] + holder.previous[0][0])


def stored(buffer, x):
    buffer.add(row(x))
    return buffer, float(buffer.sample(3)[0].obs.sum())


THINGS = {
    "number": (lambda seed: 0.0, replaced),
    "numpy scalar": (lambda seed: np.float32(0), replaced),
    "new tensor": (lambda seed: torch.zeros(()), replaced),
    "tensor": (lambda seed: torch.zeros(2), added_in_place),
    "array": (lambda seed: np.zeros((2, 2)), added_in_place),
    "list": (lambda seed: [], appended),
    "deque": (lambda seed: deque(maxlen=2), appended),
    "dict": (lambda seed: {}, counted),
    "counter": (lambda seed: Counter(), counted),
    "set": (lambda seed: set(), collected),
    "swap": (lambda seed: {"front": np.zeros(1), "back": np.ones(1)}, swapped),
    "shift": (lambda seed: SimpleNamespace(current=np.ones(1)), shifted),
    "alias": (lambda seed: None, shared_later),
    "learner": (make_learner, step_learner),
    "temperature": (make_temperature, step_temperature),
    "optimiser": (lambda seed: WarmsUp([nn.Parameter(torch.tensor(seed / 2))], 0.1), warmed_up),
    "buffer": (lambda seed: ReplayBuffer(3, seed), stored),
    "numpy": (np.random.default_rng, lambda rng, x: (rng, rng.random())),
    "old numpy": (np.random.RandomState, lambda rng, x: (rng, rng.normal())),
    "method": (lambda seed: np.random.default_rng(seed).random, lambda draw, x: (draw, draw())),
    "partial": (lambda seed: partial(appended, []), lambda add, x: (add, add(x)[1])),
    "python": (random.Random, lambda rng, x: (rng, rng.gauss(0, 1))),
    "torch": (
        lambda seed: torch.Generator().manual_seed(seed),
        lambda rng, x: (rng, torch.rand((), generator=rng).item()),
    ),
}


@dataclass(slots=True)
class Slotted:
    held: object


class Layer(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held


Pair = namedtuple("Pair", "held other")

# The ways to nest a thing, each with the key under which the thing then lies.
NESTINGS = {
    "list": (lambda thing: [0, thing], 1),
    "dict": (lambda thing: {"setting": 3, ("a", 1): thing}, ("a", 1)),
    "deque": (lambda thing: deque([thing]), 0),
    "object": (lambda thing: SimpleNamespace(held=thing), "held"),
    "slots": (Slotted, "held"),
    "module": (Layer, "held"),
    "tuple": (lambda thing: ([thing],), None),
    "named tuple": (lambda thing: Pair([thing], 0), None),
}


def step_nested(holder, nesting, step, x):
    if not nesting:
        return step(holder, x)
    outer, *inner = nesting
    key = NESTINGS[outer][1]
    if key == "held":
        holder.held, result = step_nested(holder.held, inner, step, x)
    else:
        container, key = (holder[0], 0) if key is None else (holder, key)
        container[key], result = step_nested(container[key], inner, step, x)
    return holder, result


class Holder(OffPolicyAlgorithm):
    """Holds what it is given. An update calls `step`, and returns what that gives."""

    def __init__(self, step=None, seed=0, **held):
        super().__init__(gamma=0.5, n_step_return_horizon=1, seed=seed)
        torch.manual_seed(seed)
        self.network, self.step, self.calls = nn.Linear(1, 1), step, 0
        for name, value in held.items():
            setattr(self, name, value)

    def update(self, buffer, sample_size):
        self.calls += 1
        return super().update(buffer, sample_size)

    def _update_with_batch(self, batch):
        return self.step and self.step(self, batch.obs.mean().item() + self.calls)


def holding(design, seed):
    """Return an algorithm with each thing of the design, nested as the design says."""
    held = {}
    for number, (kind, nesting) in enumerate(design):
        thing = THINGS[kind][0](seed)
        for way in reversed(nesting):
            thing = NESTINGS[way][0](thing)
        held[f"held{number}"] = thing

    def step(algorithm, x):
        results = []
        for name, (kind, nesting) in zip(held, design, strict=True):
            thing, result = step_nested(getattr(algorithm, name), nesting, THINGS[kind][1], x)
            setattr(algorithm, name, thing)
            results.append(result)
        return results

    return Holder(step, seed, **held)


def run(algorithm, updates):
    return [algorithm.update(steps(), 2) for _ in range(updates)]


designs = st.lists(
    st.tuples(st.sampled_from(list(THINGS)), st.lists(st.sampled_from(list(NESTINGS)), max_size=3)),
    min_size=1,
    max_size=4,
)
updates = st.integers(0, 3)
EVERYTHING = [(kind, []) for kind in THINGS]


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(designs, updates, updates)
@example(EVERYTHING, 3, 0)
@example(EVERYTHING, 0, 3)
@example(EVERYTHING, 1, 2)
def test_a_resumed_run_equals_the_unbroken_one(design, saved_after, loader_has_run):
    unbroken, loader, next_loader = (holding(design, seed) for seed in range(3))
    run(unbroken, saved_after)
    run(loader, loader_has_run)
    loader.load_state_dict(through_a_file(unbroken.state_dict()))
    next_loader.load_state_dict(loader.state_dict())
    wanted = run(unbroken, 4)
    assert run(loader, 4) == wanted
    assert run(next_loader, 4) == wanted


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(designs, updates, updates)
@example(EVERYTHING, 2, 1)
@example(EVERYTHING, 1, 0)
def test_a_refused_load_changes_nothing(design, saved_after, loader_has_run):
    saver, loader, spared = holding(design, 0), holding(design, 1), holding(design, 1)
    run(saver, saved_after)
    assert run(loader, loader_has_run) == run(spared, loader_has_run)
    with pytest.raises(RuntimeError, match="size mismatch"):
        loader.load_state_dict(saver.state_dict() | {"network.bias": torch.zeros(2)})
    assert run(loader, 4) == run(spared, 4)
    assert torch.equal(weights(loader), weights(spared))


def resumed(make, updates=2):
    saver, loader = make(), make()
    run(saver, updates)
    loader.load_state_dict(through_a_file(saver.state_dict()))
    return loader


@pytest.mark.parametrize(
    "value",
    [
        None,
        2**130,
        b"bytes",
        1j,
        torch.float16,
        torch.Size([1, 2]),
        np.uint8(3),
        np.bool_(True),
        (1, [2.0, {"a": frozenset([3])}]),
        deque([1], maxlen=4),
        OrderedDict(a=1),
        Counter(a=2),
        defaultdict(list, a=[1]),
    ],
    ids=repr,
)
def test_a_value_that_training_made_comes_back_with_its_type(value):
    loader = resumed(lambda: Holder(lambda self, x: setattr(self, "made", value)))
    assert repr(loader.made) == repr(value)


def test_a_deleted_attribute_stays_deleted():
    loader = resumed(lambda: Holder(lambda self, x: delattr(self, "warm_up"), warm_up=True), 1)
    assert not hasattr(loader, "warm_up")


def test_a_buffer_that_torch_leaves_out_is_saved_if_it_has_changed():
    def make():
        layer = nn.Module()
        layer.register_buffer("noise", torch.zeros(()), persistent=False)
        return Holder(lambda self, x: self.layer.noise.add_(1), layer=layer)

    assert resumed(make).layer.noise == 2


def test_keys_that_read_alike_are_kept_apart():
    def make():
        return Holder(lambda self, x: self.by["1"].append(7), by={1: [], "1": []})

    assert resumed(make, 1).by == {1: [], "1": [7]}


def test_networks_keep_the_roles_that_training_gave_them():
    def swap(self, x):
        self.first, self.second = self.second, self.first

    saver, loader = (Holder(swap, first=nn.Linear(1, 1), second=nn.Linear(2, 2)) for _ in range(2))
    first = loader.first
    run(saver, 1)
    loader.load_state_dict(saver.state_dict())
    assert loader.second is first
    assert torch.equal(first.weight, saver.second.weight)


def test_what_training_never_changes_stays_the_loaders_own(tmp_path):
    def make(number):
        def step(self, x):
            self.logger.debug("%s", x)
            self.file.write(str(self.folder))
            self.config["steps"] += 1

        return Holder(
            step,
            tau=number,
            bounds=np.array([number]),
            scale=torch.tensor(number),
            config={"tau": number, "steps": 0, "lock": threading.Lock()},
            folder=Path(tmp_path, str(number)),
            logger=logging.getLogger(f"run {number}"),
            file=io.StringIO(),
        )

    saver, loader = make(1), make(2)
    run(saver, 3)
    loader.load_state_dict(through_a_file(saver.state_dict()))
    settings = loader.tau, loader.bounds.item(), loader.scale.item(), loader.config["tau"]
    assert (settings, loader.config["steps"]) == ((2, 2, 2, 2), 3)
    assert (loader.folder.name, loader.logger.name, loader.file.getvalue()) == ("2", "run 2", "")


def test_what_the_caller_sets_before_the_first_load_stays():
    saver, loader = learner(), learner()
    saver.logger = logging.getLogger("saver")
    loader.tau, loader.policy.max_action, loader.env = 0.5, 3, SimpleNamespace()
    for _ in range(2):
        loader.load_state_dict(saver.state_dict())
        loader.update(loader.process_buffer(steps()), 2)
    assert (loader.tau, loader.policy.max_action, loader.env) == (0.5, 3, SimpleNamespace())


def test_what_acting_changed_is_undone_and_what_the_caller_set_before_it_is_not():
    class Explores(Holder):
        def __init__(self):
            super().__init__(noise=0.0, sigma=0.1)
            self.reset_noise()

        def reset_noise(self):
            self.noise = 0.0

        def act(self):
            self.noise += self.sigma

    saver, loader = Explores(), Explores()
    loader.sigma = 0.3
    for algorithm in (saver, loader):
        algorithm.act()
    saver.reset_noise()
    loader.load_state_dict(saver.state_dict())
    assert (loader.noise, loader.sigma) == (0, 0.3)


def test_a_name_without_its_comma_is_refused():
    with pytest.raises(TypeError, match=r"tuple of names, such as \('writer',\)"):
        Holder(not_saved="writer")


def test_an_item_that_the_caller_sets_before_the_first_load_stays():
    saver, loader = Holder(config={"tau": 0.1}), Holder(config={"tau": 0.1})
    loader.config["tau"] = 0.5
    loader.load_state_dict(saver.state_dict())
    assert loader.config == {"tau": 0.5}


def test_a_logger_that_replaced_none_is_left_alone():
    saver, loader = Holder(logger=None), Holder(logger=None)
    run(loader, 1)
    saver.logger = loader.logger = logging.getLogger("run")
    loader.load_state_dict(saver.state_dict())
    assert loader.logger is saver.logger


def test_parts_that_were_added_after_the_constructor_are_saved():
    def make():
        algorithm = learner()
        algorithm.schedules = [torch.optim.lr_scheduler.StepLR(algorithm.critic_optim, 1)]
        algorithm.head = Layer(0)
        algorithm.head.activation = torch.tanh
        algorithm._generator = np.random.default_rng(7)
        return algorithm

    saver, loader = make(), make()
    saver.update(saver.process_buffer(steps()), 2)
    saver.schedules[0].step()
    saver.head.held = 5
    state = through_a_file(saver.state_dict())
    loader.load_state_dict(state)
    assert (loader.schedules[0].last_epoch, loader.head.held) == (1, 5)
    assert loader._generator.random() == saver._generator.random()
    with pytest.raises(ValueError, match=r"'schedules\.0', which is missing here"):
        learner().load_state_dict(state)


def test_an_optimiser_never_gets_the_state_of_another_class():
    saver, loader = learner(critic_optim=torch.optim.SGD), learner()
    loader.process_buffer(steps())
    loader.critic_optim = torch.optim.SGD(loader.critic_optim.param_groups[0]["params"])
    with pytest.raises(ValueError, match="critic_optim 'SGD', but here it is 'Adam'"):
        loader.load_state_dict(saver.state_dict())
    assert isinstance(loader.critic_optim, torch.optim.SGD)


def test_an_algorithm_within_another_saves_itself():
    def make():
        inner = [holding([("array", ["list"])], seed) for seed in range(2)]
        step = lambda self, x: run(self.teacher, 1) + run(self.listed[0], 1)  # noqa: E731
        return Holder(step, teacher=inner[0], listed=inner[1:])

    unbroken = make()
    run(unbroken, 2)
    assert run(resumed(make), 2) == run(unbroken, 2)


def assign(value):
    return lambda self, x: setattr(self.inner, "held", value)


UNSAVABLE = {
    "object": (None, assign(SimpleNamespace(mean=0))),
    "function": (abs, assign(lambda x: x)),
    "text array": (None, assign(np.array(["a"]))),
    "masked array": (None, assign(np.ma.array([1], mask=[1]))),
    "new generator": (None, assign(np.random.default_rng(0))),
    "new network": ([], lambda self, x: self.inner.held.append(copy.deepcopy(self.network))),
    "spawning": (np.random.default_rng(0), lambda self, x: self.inner.held.spawn(1)),
    "frozen": (torch.zeros(1).requires_grad_(), lambda self, x: self.inner.held.detach_()),
    "iterator": (itertools.count(), lambda self, x: next(self.inner.held)),
    "opaque": (bytearray(), lambda self, x: self.inner.held.append(1)),
    "item": ([], lambda self, x: self.inner.held.append(object())),
    "in a part": (
        torch.optim.SGD([nn.Parameter(torch.ones(1))]),
        lambda self, x: self.inner.held.param_groups[0].update(note=object()),
    ),
}


@pytest.mark.parametrize("kind", UNSAVABLE)
def test_a_change_that_cannot_be_saved_is_named_and_can_be_left_out(kind):
    value, step = UNSAVABLE[kind]
    algorithm = Holder(step, inner=SimpleNamespace(held=value))
    run(algorithm, 1)
    with pytest.raises(
        TypeError, match=r"cannot save 'inner\.held'.*not_saved = \('inner\.held',\)"
    ):
        algorithm.state_dict()

    class LeavesItOut(Holder):
        not_saved = ("inner.held",)

    saver, loader = (LeavesItOut(step, inner=SimpleNamespace(held=v)) for v in (value, "own"))
    run(saver, 1)
    loader.load_state_dict(through_a_file(saver.state_dict()))
    assert (loader.calls, loader.inner.held) == (1, "own")


def test_names_can_be_left_out_on_an_instance_and_add_to_those_of_the_class():
    algorithm = learner()
    algorithm.process_buffer(steps())
    algorithm.not_saved, algorithm.tau, algorithm.env = ("tau", "env"), 0.5, object()
    algorithm.load_state_dict(algorithm.state_dict())
    assert (algorithm.tau, type(algorithm.env)) == (0.5, object)


def test_a_loader_can_leave_out_what_only_the_saver_held():
    log = SimpleNamespace(lines=[], rng=random.Random(0))
    saver, loader = Holder(lambda self, x: self.log.lines.append(x), log=log), Holder(log=None)
    run(saver, 1)
    with pytest.raises(ValueError, match=r"log\.rng"):
        loader.load_state_dict(saver.state_dict())
    loader.not_saved = ("log",)
    loader.load_state_dict(saver.state_dict())
    assert (loader.calls, loader.log) == (1, None)


def test_a_lazy_network_loads_before_it_has_run():
    def make():
        return Holder(lambda self, x: self.lazy(torch.ones(3)).item(), lazy=nn.LazyLinear(1))

    saver, loader = make(), make()
    wanted = run(saver, 1)
    loader.load_state_dict(saver.state_dict())
    assert run(loader, 1) == wanted


def test_an_item_can_be_left_out():
    saver, loader = (Holder(not_saved=("logs.0",), logs=[[], []]) for _ in range(2))
    for log in saver.logs:
        log.append(1)
    loader.load_state_dict(saver.state_dict())
    assert loader.logs == [[], [1]]


def grown(self, x):
    self.held += 1


@pytest.mark.parametrize(
    ("saved", "own", "message"),
    [
        (np.zeros(1), np.zeros(3), r"cannot load 'held': .*shape \(1,\), but here it is \(3,\)"),
        (torch.zeros(1), torch.zeros(3), r"cannot load 'held': .*shape \(1,\)"),
        (np.zeros(1), 0, "the state has 'held', which is missing here"),
        (np.zeros(1), torch.zeros(1), "cannot load 'held': it was saved as another kind"),
    ],
)
def test_a_state_of_another_build_is_refused(saved, own, message):
    saver, loader = Holder(grown, held=saved), Holder(grown, held=own)
    run(saver, 1)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(saver.state_dict())
    assert (loader.calls, np.asarray(loader.held).any()) == (0, False)


def test_a_change_that_would_go_to_an_object_that_the_loader_has_dropped_is_refused():
    saver, loader = Holder(grown, held=np.zeros(1)), Holder(grown, held=np.zeros(1))
    run(saver, 1)
    loader.held = np.ones(1)
    with pytest.raises(ValueError, match="cannot load 'held': here it was replaced"):
        loader.load_state_dict(saver.state_dict())


def test_a_loader_whose_training_cannot_be_undone_is_refused():
    saver, loader = (Holder(UNSAVABLE["opaque"][1], inner=Slotted(bytearray())) for _ in range(2))
    run(loader, 1)
    with pytest.raises(ValueError, match="a bytearray cannot be set back"):
        loader.load_state_dict(saver.state_dict())


def test_a_temperature_with_a_graph_loads_at_step_0_and_survives_a_refusal():
    def make(width):
        log_alpha = nn.Parameter(torch.tensor(float(width)))
        return Holder(log_alpha=log_alpha, alpha=log_alpha.exp(), critic=nn.Linear(width, 1))

    loader = make(1)
    with pytest.raises(RuntimeError, match="size mismatch"):
        loader.load_state_dict(make(2).state_dict())
    assert loader.log_alpha == 1
    assert not loader.load_state_dict(through_a_file(make(1).state_dict())).missing_keys


def test_a_copy_is_independent_and_a_discarded_algorithm_is_freed_at_once():
    original = holding([("array", ["object"])], 0)
    duplicate = copy.deepcopy(original)
    untrained = copy.deepcopy(original.state_dict())
    wanted = run(duplicate, 2)
    duplicate.load_state_dict(untrained)
    assert run(duplicate, 2) == run(original, 2) == wanted

    gc.disable()
    try:
        network = weakref.ref(Holder().network)
    finally:
        gc.enable()
    assert network() is None
