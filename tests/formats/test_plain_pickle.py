import collections
import contextlib
import os
import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import memviz
from memviz.libraries.pytorch._native import loads
from memviz.libraries.pytorch.snapshot import read_snapshot
from memviz.model.progress import Progress
from tests.support.runs import snapshot

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**80), 2**80)
    | st.floats(allow_nan=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=20,
)


@given(value=PLAIN, protocol=st.sampled_from(PROTOCOLS))
def test_plain_data_comes_back_as_it_was(value, protocol):
    assert repr(loads(pickle.dumps([value, value], protocol), Progress())) == repr([value, value])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_snapshot_opens_in_every_protocol(tmp_path, protocol):
    data = snapshot("streams")
    (tmp_path / "file").write_bytes(pickle.dumps(data, protocol))
    assert loads(pickle.dumps(data, protocol), Progress()) == data
    assert memviz.open(tmp_path / "file").summary() == memviz.open(data).summary()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickle_that_names_a_global_is_refused_and_nothing_runs(tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in (Payload(), {"segments": [], "x": Payload()}, collections.OrderedDict()):
        (tmp_path / "file").write_bytes(pickle.dumps(content, protocol))
        with pytest.raises(memviz.FormatError, match=r"names a global, '.*(mkdir|OrderedDict)'"):
            memviz.open(tmp_path / "file")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x04Nr\xff\xff\xff\xff.",  # Python's would make room for 2**32 memos
        b"\x80\x04\x8e" + b"\xff" * 8,
        b"\x80\x04}N" + b"\x85" * 200_000 + b"Ns0.",  # and would hash this, 200,000 deep
        b"\x80\x04\x82\x01.",
        b"\x80\x04NQ.",
    ],
    ids=["memo", "length", "nested key", "extension", "persistent id"],
)
def test_pickles_that_would_harm_pythons_unpickler_are_refused(data):
    with pytest.raises(memviz.FormatError):
        loads(data, Progress())


def test_every_cut_is_called_truncated_and_no_changed_byte_crashes():
    data, chance = pickle.dumps(snapshot("oomfrag")), random.Random(0)
    for index in range(0, len(data), 3):
        with pytest.raises(memviz.FormatError, match="truncated"):
            loads(data[:index], Progress())
        changed = data[:index] + bytes([chance.randrange(256)]) + data[index + 1 :]
        with contextlib.suppress(memviz.FormatError):
            read_snapshot(loads(changed, Progress()), Progress())
