"""What memviz does for a stack or a chain does not grow with its length."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

import memviz
from memviz.holders import walk
from tests.support.tools import MiB, run_job


def test_frames_past_those_that_are_kept_are_not_looked_at():
    run_job(Path(__file__).with_name("programs") / "deep_stacks.py")


def test_a_long_linked_lists_arrays_are_named_in_bounded_steps(monkeypatch):
    head = None
    for size in [64 * MiB] + [8] * 5000:
        head = SimpleNamespace(array=np.empty(size, "uint8"), next=head)
    spelt, spell = [], walk.spell
    monkeypatch.setattr(walk, "spell", lambda step: spelt.append(1) or spell(step))
    holder = memviz.watch("numpy").holders(1, seconds=100)[0]
    assert holder.size_bytes == 64 * MiB
    assert ": head.next.next" in holder.name
    assert holder.name.endswith(".next.array")
    assert len(spelt) < 10 * 5000
