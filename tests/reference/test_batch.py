import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from rlspec import Batch, BatchProtocol, to_numpy, to_torch
from rlspec.batch import MAX_DEPTH


def test_importing_the_reference_does_not_import_hypothesis():
    code = "import sys, rlspec; sys.exit('hypothesis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_dtype_reaches_every_leaf():
    batch = Batch(a=np.ones(2), b={"c": np.arange(2), "d": True}).to_torch(torch.float32)
    assert {leaf.dtype for _, leaf in batch.leaves()} == {torch.float32}


def test_device_reaches_every_leaf():
    batch = Batch(a=np.ones(2), b={"c": torch.ones(2)})
    copied = batch.to_torch(device="meta")
    batch.to_torch_(device="meta")
    assert all(leaf.is_meta for _, leaf in (*batch.leaves(), *copied.leaves()))


def test_grad_is_detached_for_numpy_and_kept_for_torch():
    weight = torch.ones(2, requires_grad=True)
    batch = Batch(a=weight * 3)
    assert batch.to_numpy().a.tolist() == [3, 3]
    batch.to_torch().a.sum().backward()
    assert weight.grad.tolist() == [3, 3]


@pytest.mark.parametrize("scalar", [np.float64(1), 1.0, 1, True, 1j, 2**63])
def test_scalars_become_tensors_of_numpys_dtype(scalar):
    leaf = Batch(a=scalar).to_torch().a
    assert (leaf.shape, leaf.item(), leaf.numpy().dtype) == ((), scalar, np.asarray(scalar).dtype)


def test_a_held_child_is_converted():
    batch = Batch(child={"a": np.ones(1)})
    child = batch.child("child")
    batch.to_torch_()
    assert isinstance(child.a, torch.Tensor)


UNCONVERTIBLE = ["text", np.array([None]), np.ma.array([1], mask=[1]), np.datetime64("2020")]


@pytest.mark.parametrize("leaf", UNCONVERTIBLE)
@pytest.mark.parametrize("method", ["to_torch", "to_torch_", "to_numpy", "to_numpy_"])
def test_an_unconvertible_leaf_is_named_and_nothing_changes(leaf, method):
    array, tensor = np.ones(1), torch.ones(1)
    batch = Batch(a=array, b=tensor, c={"d": leaf})
    with pytest.raises(TypeError, match=r"key 'c\.d'"):
        getattr(batch, method)()
    assert batch.a is array
    assert batch.b is tensor


@pytest.mark.parametrize("leaf", [torch.ones(1, dtype=torch.bfloat16), torch.ones(1).to_sparse()])
def test_tensors_without_a_numpy_form_are_named(leaf):
    with pytest.raises(TypeError, match=r"key 'c\.d'"):
        Batch(c={"d": leaf}).to_numpy_()


def test_copying_conversion_leaves_its_source():
    batch = Batch(a=np.ones(1))
    result = Batch.to_torch(batch)
    result.a[0] = 5
    assert batch.a.tolist() == [1]
    assert isinstance(batch, BatchProtocol)


def awkward_arrays():
    packed = np.ones(2, "u1,f8")["f1"]
    every_third_half = np.ones(2, "c8,f4")["f0"]
    read_only = np.ones(2)
    read_only.flags.writeable = False
    overlapping = np.lib.stride_tricks.as_strided(np.ones(1), (2,), (0,))
    reversed_ = [np.ones(2)[::-1], np.ones(1)[::-1], np.ones(2, np.int8)[::-1]]
    return [*reversed_, np.ones(2, ">f8"), packed, every_third_half, read_only, overlapping]


@pytest.mark.parametrize("array", awkward_arrays())
def test_an_array_that_torch_cannot_share_is_copied(array):
    batch = Batch(a=array)
    batch.to_torch_()
    batch.a[0] = 7
    assert array.tolist() == [1] * len(array)


@pytest.mark.parametrize(
    "array", [np.ones(4)[::2], np.ones((2, 3), order="F"), np.ones(()), np.ones(2)[:, None]]
)
def test_any_other_array_is_shared_in_place(array):
    batch = Batch(a=array)
    batch.to_torch_()
    batch.a.fill_(7)
    assert (array == 7).all()


def test_lazy_bits_are_resolved():
    conjugate = torch.tensor([1 + 2j]).conj()
    batch = Batch(a=conjugate, b=conjugate.imag)
    assert [leaf.tolist() for _, leaf in batch.to_numpy().leaves()] == [[1 - 2j], [-2]]
    batch.to_torch_()
    assert (batch.a.is_conj(), batch.b.is_neg()) == (False, False)


def test_none_passes_through():
    batch = Batch(a=None, b=[1, 2])
    assert (batch.to_torch().a, batch[0].a, len(batch)) == (None, None, 2)
    assert (to_torch(None), to_numpy(None)) == (None, None)


def test_complex_to_real_is_refused():
    with pytest.raises(TypeError, match=r"key 'a'.*imaginary"):
        Batch(a=1j).to_torch(torch.float32)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_key_named_like_a_method_survives(clone):
    batch = clone(Batch({"keys": 1, "copy": {"_entries": 2}}))
    assert (batch["keys"], batch["copy"]["_entries"]) == (1, 2)
    assert list(batch.keys()) == ["keys", "copy"]


def test_a_key_may_be_named_like_an_argument():
    batch = Batch(source=1, self=2)
    batch.update(source=3, self=4)
    assert (batch.source, batch.self) == (3, 4)


def test_cycles_and_deep_nesting_are_refused():
    cycle = {}
    cycle["a"] = cycle["b"] = cycle
    with pytest.raises(ValueError, match="key 'top': a cycle"):
        Batch(top=cycle)
    deep = {}
    for _ in range(MAX_DEPTH - 1):
        deep = {"a": deep}
    assert len(Batch(deep)) == 0
    with pytest.raises(ValueError, match="deeper than 32"):
        Batch(a=deep)


def test_an_error_of_torchs_own_stays_itself_and_gets_the_key_as_a_note(monkeypatch):
    error = torch.OutOfMemoryError("out of memory")

    def exhaust(*arguments, **named):
        raise error

    monkeypatch.setattr(torch.Tensor, "to", exhaust)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        Batch(c={"d": np.ones(1)}).to_torch(torch.float32)
    assert (caught.value, str(error), error.__notes__) == (error, "out of memory", ["at key 'c.d'"])


def test_a_batch_shares_leaves_and_owns_branches():
    narrow = Batch(c={"d": np.ones(1)}).to_numpy()
    wide = Batch(narrow)
    assert wide.c.d is narrow.c.d
    wide.to_torch_()
    assert isinstance(narrow.c.d, np.ndarray)
    copied = Batch(wide, copy=True, e=narrow.c.d)
    copied.c.d[0] = copied.e[0] = 9
    assert narrow.c.d.tolist() == [1]


def test_keys_and_attributes():
    batch = Batch(a=1)
    batch.b = [1, 2]
    batch.update({"a": 3}, c={"d": 4})
    assert (batch.a, batch["b"].tolist(), batch.leaf("c", "d"), "b" in batch) == (
        3,
        [1, 2],
        4,
        True,
    )
    assert repr(Batch(a=1)) == "Batch({'a': array(1)})"
    with pytest.raises(AttributeError, match="to_troch"):
        batch.to_troch()


def test_rows():
    batch = Batch(a=np.arange(3), b={"c": torch.arange(6).view(3, 2)})
    assert (len(batch), len(Batch())) == (3, 0)
    assert batch[[2, 0]].b.c.tolist() == [[4, 5], [0, 1]]
    assert batch[torch.tensor([1])].a.tolist() == [1]
    assert batch[batch.a > 0].b.c.tolist() == [[2, 3], [4, 5]]
    assert [row.a.tolist() for row in batch] == [0, 1, 2]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: len(Batch(a=[1], b={"c": [1, 2]})), "differ in length.*'b.c': 2"),
        (lambda: Batch(a=[1], b=[1, 2])[0], "differ in length"),
        (lambda: len(Batch(a=1)), "key 'a' holds a scalar"),
        (lambda: Batch(a={"b": [[1], [1, 2]]}), "key 'a.b'"),
        (lambda: Batch({1: 2}), "keys must be strings, got 1 in the batch"),
        (lambda: Batch(a={"b": {1: 2}}), "keys must be strings, got 1 in a.b"),
        (lambda: Batch([1]), "a mapping or a batch"),
        (lambda: Batch(copy=np.ones(1)), "key named 'copy'"),
        (lambda: Batch(a=1).child("a"), "does not hold a nested"),
        (lambda: Batch(a={}).leaf("a"), "does not hold an array"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()


def test_a_failed_update_changes_nothing():
    batch = Batch(a=1)
    with pytest.raises(ValueError, match="key 'b'"):
        batch.update(a=2, b=[[1], []])
    assert batch.a == 1


def test_free_functions_always_copy():
    array, tensor = np.ones(1), torch.ones(1)
    for result in (to_torch(array), to_numpy(array), to_torch(tensor), to_numpy(tensor)):
        result[0] = 5
    to_torch({"a": array}).a[0] = to_numpy(Batch(a=tensor)).a[0] = 5
    assert (array.item(), tensor.item()) == (1, 1)


@pytest.mark.parametrize("dtype", ["cpu", np.float32])
def test_a_dtype_that_is_not_torchs_is_named(dtype):
    with pytest.raises(TypeError, match="dtype must be a torch"):
        Batch(a=1).to_torch(dtype)


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (np.uint8([2, 0, 1]), [12, 10, 11]),
        (torch.tensor([1, 0, 1], dtype=torch.uint8), [11, 10, 11]),
        ([np.uint8(2)], [12]),
        (np.int16([0, -1])[::-1], [12, 10]),
        (np.array([True, True, False])[::-1], [11, 12]),
        ([True, False, True], [10, 12]),
        (np.uint8(2), 12),
        (torch.tensor(2), 12),
        ([], []),
    ],
)
def test_arrays_and_tensors_read_an_index_alike(index, expected):
    rows = Batch(a=np.arange(10, 13), b=torch.arange(10, 13))[index]
    assert rows.a.tolist() == rows.b.tolist() == expected


@pytest.mark.parametrize(
    "index",
    [
        (1, 0),
        (slice(None), 0),
        np.eye(2, dtype=bool),
        True,
        None,
        1.0,
        torch.ones(1, requires_grad=True),
    ],
)
def test_an_index_that_would_not_pick_rows_is_refused(index):
    with pytest.raises(TypeError, match="rows"):
        Batch(a=np.eye(2))[index]


def test_one_row_is_a_view():
    batch = Batch(a=np.zeros(2))
    batch[np.uint8(1)].a[...] = 5
    assert batch.a.tolist() == [0, 5]


def test_the_free_functions_stack_tensors_that_numpy_refuses():
    row = torch.ones(2, requires_grad=True)
    assert to_numpy((row, 2 * row)).tolist() == [[1, 1], [2, 2]]
    to_torch([row, 2 * row]).sum().backward()
    assert row.grad.tolist() == [3, 3]


MASKED = np.ma.array([1, -999], mask=[False, True])


@pytest.mark.parametrize("value", [[MASKED, MASKED], ([[0, 0]], [MASKED]), [np.ones(2), MASKED]])
@pytest.mark.parametrize("convert", [to_torch, to_numpy, lambda value: Batch(a=value)])
def test_a_masked_array_in_a_list_is_refused_as_it_is_alone(convert, value):
    with pytest.raises(TypeError, match="would lose its mask"):
        convert(value)
