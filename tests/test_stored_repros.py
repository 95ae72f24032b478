"""Repro scripts that earlier releases wrote, one for each case class, and what their cases mean."""

import dataclasses
import hashlib
import json
import re
from pathlib import Path

import numpy as np
import pytest

from rlspec_properties import PriorityAdapter, strategies
from rlspec_properties.adapters.ref.buffers import Vector, VectorStacks

FOLDER = Path(__file__).parent / "data/repro-format-1"
MEANING = json.loads((FOLDER / "meaning.json").read_text())
DEFAULTS = MEANING["defaults"] | json.loads((FOLDER / "meaning-of-histories.json").read_text())
# The scripts name specimens, which stand for a user's code.
MOVED = {
    "converters": "batch.specimens",
    "buffers": "buffers.specimens_buffer",
    "returns": "buffers.specimens_returns",
    "learners": "td3.specimens",
}


class GivesEveryRowTheSameWeight(Vector, PriorityAdapter):
    def update(self, index, priorities):
        pass

    def sample(self, count):
        rows, indices = self.buffer.sample(count)
        return {**dict(rows.items()), "index": indices, "weight": np.ones(count)}


class StacksNewestFirst(VectorStacks):
    def stacks(self, count):
        stacks = super().stacks(count)
        return {**stacks, "obs": stacks["obs"][:, ::-1]}


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_stored_script_still_shows_its_failure(name, capfd):
    script = (FOLDER / f"{name}.txt").read_text()
    for old, new in MOVED.items():
        script = script.replace(f"tests.specimens.{old}:", f"tests.chapters.{new}:")
    script = re.sub(
        r"tests/chapters/(\w+)/specimens.py", r"tests.chapters.buffers.specimens_\1", script
    )
    with pytest.raises(SystemExit, match="1"):
        exec(script, {})
    assert capfd.readouterr().out.startswith("fail: ")


@pytest.mark.parametrize(("name", "defaults"), DEFAULTS.items())
def test_a_field_that_a_script_leaves_out_keeps_its_default(name, defaults):
    now = {f.name: repr(f.default) for f in dataclasses.fields(getattr(strategies, name))}
    assert now.items() >= defaults.items()


def content(value):
    if isinstance(value, dict):
        return b"".join(key.encode() + content(value[key]) for key in sorted(value))
    if isinstance(value, list):
        return b"".join(map(content, value))
    return f"{value.dtype}{value.shape}".encode() + value.tobytes()


@pytest.mark.parametrize(("expression", "digest"), MEANING["digests"].items())
def test_a_case_stands_for_the_same_data(expression, digest):
    data = eval(expression, {"np": np, **vars(strategies)})
    assert hashlib.sha256(content(data)).hexdigest()[:16] == digest
