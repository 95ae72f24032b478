"""What `read_dataset` makes of a file from `tests.dataset_files`, in a readable form."""

from pathlib import Path

import numpy as np
import pytest

from rlspec.datasets import read_dataset

WHOLE = "100>101 101>102T 200>201 201>202 202>203| 300>301|"  # the story of flat("2T 3| 1")


def story(buffer):
    """Each row as obs>obs_next, with T for terminated and | for truncated."""
    rows = buffer[:]
    assert (rows.act[:, 0] == rows.obs[:, 0] / 1024).all()
    assert (rows.rew == -rows.obs[:, 0]).all()
    marks = np.char.add(np.where(rows.terminated, "T", ""), np.where(rows.truncated, "|", ""))
    pairs = zip(rows.obs[:, 0], rows.obs_next[:, 0], marks, strict=True)
    return " ".join(f"{obs:.0f}>{following:.0f}{mark}" for obs, following, mark in pairs)


def refusal(path, **arguments):
    with pytest.raises(ValueError, match=Path(path).name) as caught:
        read_dataset(path, **arguments)
    assert "\n" not in str(caught.value)
    return str(caught.value)
