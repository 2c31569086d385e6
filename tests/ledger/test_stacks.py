import gc
import subprocess
import sys
import sysconfig
import threading
import time
import weakref
from pathlib import Path

import pytest

import memviz
from memviz.capture import _native
from memviz.capture._native import current_stack, look_up
from memviz.capture.recorder import RECORDER
from memviz.capture.sites import site_of
from memviz.model.events import Kind
from tests.support.tools import ROOT, events_since, here, program, run_python

PROGRAMS = Path(__file__).with_name("programs")


def function_in(file, body="call()"):
    return eval(compile(f"lambda call: {body}", file, "eval"))


def test_the_full_stack_is_kept_and_callers_are_told_apart():
    def inner():
        return current_stack()

    first = inner()
    second = inner()
    again = [inner() for _ in range(2)]
    assert first != second
    assert again[0] == again[1]
    assert site_of(first) == site_of(second)
    lines = [look_up(stack)[1][1][1] for stack in (first, second)]
    assert lines[1] == lines[0] + 1
    assert len(look_up(first)[1]) > 10


@pytest.mark.parametrize(
    "library",
    [
        "/env/lib/python3.12/site-packages/cupy/fft.py",
        "/usr/lib/python3/dist-packages/sklearn/base.py",
        "C:\\env\\Lib\\site-packages\\numpy\\core.py",
        "<frozen runpy>",
        "<string>",
        threading.__file__,
    ],
)
def test_the_site_is_the_users_line_beneath_a_library(library):
    stack, line = function_in(library)(current_stack), here()
    assert site_of(stack).label == line
    assert look_up(stack)[1][0][0] == library


def test_a_site_is_found_beyond_the_frames_that_are_kept():
    recurse = function_in("/site-packages/deep.py", "call[0](call) if call.pop() else call[1]()")
    stack, line = recurse([recurse, current_stack, 0, *[1] * 300]), here()
    assert site_of(stack).label == line
    assert len(look_up(stack)[1]) == 128


def test_code_that_dies_is_neither_kept_nor_mistaken_for_new_code():
    for number in range(200):
        function = function_in(f"/project/generated_{number}.py")
        assert site_of(function(current_stack)).label == f"/project/generated_{number}.py:1"
        code = weakref.ref(function.__code__)
        del function
        assert code() is None


def test_a_constructor_that_the_interpreter_has_specialised_keeps_its_stack():
    """From Python 3.13 on, such a call runs under a frame of the interpreter's own."""

    class Made:
        def __init__(self):
            self.stack = current_stack()

    assert len({Made().stack for _ in range(1000)}) == 1


def test_a_frames_variables_are_not_kept():
    class Big:
        pass

    def work():
        big = Big()
        current_stack()
        return weakref.ref(big)

    gc.disable()
    try:
        assert work()() is None
    finally:
        gc.enable()


def test_sites_past_the_bound_fold_into_other_and_still_add_up():
    run_python(PROGRAMS / "too_many_sites.py")


def test_an_event_has_its_time_thread_stream_and_site(host):
    pool, cursor, before = memviz.BucketPool(host), RECORDER.history.cursor, time.monotonic_ns()
    block, line = pool.allocate(100, stream=5), here()
    pool.free(block)
    pool.release_cached()
    happened = events_since(cursor)
    kinds = [Kind.RESERVE, Kind.ALLOCATE, Kind.FREE, Kind.RELEASE, Kind.FLUSH]
    assert [event.kind for event in happened] == kinds
    times = [before, *(event.time_ns for event in happened), time.monotonic_ns()]
    assert times == sorted(times)
    assert {(event.size, event.thread) for event in happened} == {(132, threading.get_native_id())}
    assert {(e.address, e.stream, site_of(e.stack).label) for e in happened[:3]} == {
        (block.address, 5, line)
    }


def test_the_lines_of_timed_and_captured_cells_are_those_on_the_page(tmp_path):
    run_python(PROGRAMS / "cell_magic_lines.py", str(tmp_path))


def test_a_call_tree_starts_at_the_line_of_the_cell_that_ran(tmp_path):
    run_python(PROGRAMS / "cell_call_tree.py", str(tmp_path))


@pytest.mark.parametrize("own", [True, False])
def test_both_walks_of_the_frames_tell_lines_and_callers_apart(own):
    def inner():
        return current_stack()

    assert _native.walks_own_frames == (sys.version_info < (3, 16))
    try:
        assert _native.choose_walk(own) == (own and _native.walks_own_frames)
        stacks, first = [], here(2)
        for _ in range(2):
            stacks.append(inner())
            stacks.append(inner())
    finally:
        _native.choose_walk(True)
    assert stacks[0] == stacks[2] != stacks[1] == stacks[3]
    assert "{}:{}".format(*look_up(stacks[0])[1][1]) == first


@pytest.mark.parametrize("depth", [1, 5, 40, 100])
def test_stacks_are_told_apart_whose_frames_lie_alike_and_differ_in_one_line(depth):
    def descend(left, odd):
        if not left:
            return current_stack()
        if left == odd:
            return descend(left - 1, odd)
        return descend(left - 1, odd)

    usual = descend.__code__.co_firstlineno + 5
    for odd in [each for level in range(1, depth + 1) for each in (0, level, level)]:
        lines = [line for _, line, _ in look_up(descend(depth, odd))[1][1 : depth + 1]]
        assert lines == [usual - (level == odd) for level in range(1, depth + 1)]


def test_the_walk_compiles_for_a_python_whose_frames_are_not_known():
    options = ["-fsyntax-only", "-Werror=implicit", "-DKNOWN_LAYOUT=0", f"-I{ROOT}/memviz/ledger"]
    source = ROOT / "memviz" / "capture" / "frames.c"
    subprocess.run(
        [program("cc"), *options, "-I", sysconfig.get_path("include"), source], check=True
    )
