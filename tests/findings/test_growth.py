"""Growth amid other work, and growth that leads to a failure, each beside a healthy twin."""

import contextlib

import numpy as np
import pytest

import memviz
from memviz.cli.main import main
from tests.support.runs import MEMVIZ, call, script
from tests.support.tools import KiB, MiB, here


@pytest.fixture
def watch():
    return memviz.watch("numpy", history_events=0)


def leaks(watch):
    return [finding for finding in watch.summary().findings if finding.kind == "leak"]


def small_work():
    for _ in range(6000):
        np.empty(10)


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("when", ["before", "amid", "after"])
def test_many_small_arrays_hide_no_leak(watch, when, keeps):
    kept, line = [], here(4)
    for step in range(200):
        if (when, step) in (("before", 0), ("amid", 90)):
            small_work()
        kept[len(kept) * keeps :] = [np.empty(MiB, "uint8")]
    if when == "after":
        small_work()
    assert [(leak.site, leak.bytes) for leak in leaks(watch)] == [(line, 200 * MiB)] * keeps


def test_earlier_work_on_the_same_stack_hides_no_leak(watch):
    kept = []
    for step in range(6200):
        kept += [np.empty(MiB if step >= 6000 else 8, "uint8")][: step >= 6000]
    assert [leak.bytes for leak in leaks(watch)] == [200 * MiB]


@pytest.mark.parametrize("keeps", [True, False])
def test_earlier_steps_hide_no_leak_in_a_loop_that_has_none(watch, keeps):
    for _ in range(10):
        small_work()
        watch.mark("optimizer step")
    outputs = []
    for _ in range(60):
        outputs[len(outputs) * keeps :] = [np.empty(4 * MiB, "uint8")[:MiB].copy()]
    found = [(leak.bytes, leak.figures["bytes_per_step"]) for leak in leaks(watch)]
    assert found == [(60 * MiB, None)] * keeps


@pytest.mark.parametrize("keeps", [True, False])
def test_repeated_concatenation_is_a_leak_after_other_work_too(watch, keeps):
    small_work()
    seen = np.empty(0, "uint8")
    for _ in range(50):
        seen = np.concatenate([seen if keeps else seen[-MiB:], np.empty(100 * KiB, "uint8")])
    assert [leak.bytes for leak in leaks(watch)] == [5000 * KiB] * keeps
    assert all("as concatenation does" in leak.message for leak in leaks(watch))


def test_the_last_result_of_ever_larger_inputs_is_no_leak(watch):
    for step in range(1, 60):
        layers = [np.empty(step * 100 * KiB, "uint8") for _ in range(12)]
        result = np.empty(step * 100 * KiB, "uint8")
        layers.clear()
        watch.mark("step")
    assert result.size
    assert not leaks(watch)


def test_a_line_that_leaks_by_another_path_each_time_is_found(watch):
    kept = []

    def step(depth):
        return step(depth - 1) if depth else kept.append(np.empty(MiB, "uint8"))

    for depth in range(40):
        step(depth)
    assert [leak.bytes for leak in leaks(watch)] == [40 * MiB]


@pytest.mark.parametrize("every", [1, 3])
def test_lines_that_grow_in_step_are_one_leak_and_others_are_not(watch, every):
    records, first = [], here(2)
    for step in range(90):
        image = np.empty(MiB, "uint8")
        mask = np.empty(200 * KiB, "uint8")
        boxes = np.empty(100 * KiB, "uint8")
        records.append((image, mask, boxes if step % every == 0 else None))
        watch.mark("step")
    together, *rest = leaks(watch)
    assert (together.site, len(rest)) == (first, every > 1)
    assert together.figures["bytes_per_step"] == MiB + (200 if rest else 300) * KiB
    assert together.message.count("test_growth.py") == (3 if rest else 4)


def test_all_of_a_pools_leaks_count_towards_the_time_until_it_is_full(watch, host):
    pool = memviz.DirectAllocator(host, name="mine")
    for step in range(32):
        pool.allocate(MiB)
        if step % 2:
            pool.allocate(2 * MiB)
        watch.mark("step")
    assert [leak.figures["steps_until_full"] for leak in leaks(watch)] == [96, 96]


GROWING = """
    import numpy as np
    {outside}
    def work():
        past = np.empty(0, "uint8")
        for token in range(100):
            past = np.concatenate([past, np.ones(50_000, "uint8") + 1])
    work()
"""


@pytest.mark.parametrize(("outside", "status"), [("weights = np.ones(10**6)", 0), ("", 1)])
def test_a_cache_that_a_function_grows_and_frees_fails_no_gate(outside, status, tmp_path):
    """Where that function is the whole program, its growth went only because the program ended."""
    job = script(tmp_path, GROWING.format(outside=outside))
    call([*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz", job], tmp_path)
    gate = call([*MEMVIZ, "summary", "run.memviz", "--fail-on", "leak"], tmp_path)
    assert gate.returncode == status, gate.stdout


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("W = np.ones(9)\n" + GROWING.replace("work", "main").replace("\n    ", "\n"), 1),
        (GROWING.replace("past", "k").replace("\n    ", "\n"), 0),
        ("for n in range(100, 2000, 50):\n a = np.ones((n, n))", 0),
        ("kept = []\nfor _ in range(50):\n kept.append(np.ones(10**5))\nkept.clear()", 0),
        ("kept = []\nfor _ in range(50):\n kept.append(np.ones(10**5))\nnp.ones(10**6)", 1),
    ],
    ids=["main", "keys", "sweep", "cleared", "report"],
)
def test_what_a_script_does_around_its_loop_does_not_sway_the_gate(code, status, tmp_path):
    job = script(tmp_path, "import numpy as np\n" + code.replace("{outside}", ""))
    call([*MEMVIZ, "run", "--watch", "numpy", "-o", "run.memviz", job], tmp_path)
    assert main(["summary", str(tmp_path / "run.memviz"), "--fail-on", "leak"]) == status


def test_results_that_are_collected_and_joined_are_no_leak(watch):
    parts = []
    for _ in range(100):
        parts.append(np.empty(8 * MiB, "uint8")[: 10 * KiB].copy())
    joined = np.concatenate(parts)
    parts.clear()
    watch.data.note_the_programs_end()
    assert joined.size
    assert not leaks(watch)


@pytest.mark.parametrize("leaked_mib", [2, 0])
def test_a_leak_that_led_to_a_failure_is_named_first(watch, host, leaked_mib):
    pool, line = memviz.ArenaPool(host, name="mine", init_bytes=512), here(3)
    with contextlib.suppress(MemoryError):
        for step in range(500):
            pool.allocate(leaked_mib * MiB)
            pool.free(pool.allocate((40 if step < 499 else 300) * MiB))
    first, *rest = watch.summary().findings
    assert (first.kind, first.cause) == ("out_of_memory", "full")
    headline = first.message.partition("\n")[0]
    assert (f"a leak at findings/{line.rpartition('/')[2]}" in headline) == bool(leaked_mib)
    assert [(f.kind, f.figures["seconds_until_full"]) for f in rest] == [("leak", 0)] * len(rest)
    assert len(rest) == bool(leaked_mib)


@pytest.mark.parametrize("is_freed_after", [True, False])
def test_a_leak_is_still_reported_after_an_absurd_request(watch, host, is_freed_after):
    pool, kept = memviz.ArenaPool(host, name="mine"), []
    for _ in range(100):
        kept.append(pool.allocate(MiB // 2))
        pool.free(pool.allocate(40 * MiB))
    with pytest.raises(MemoryError):
        pool.allocate(2**40)
    for block in kept * is_freed_after:
        pool.free(block)
    assert [finding.kind for finding in watch.summary().findings] == ["out_of_memory", "leak"]


def pinning_step(pool, pins, rest_mib):
    """Leaves four segments of 40 MiB each pinned by 1 MiB, then asks for 100 MiB and the rest."""
    if pins:
        large = []
        for _ in range(4):
            pool.free(pool.allocate(40 * MiB))
            pool.allocate(MiB)
            large.append(pool.allocate(39 * MiB))
        for block in large:
            pool.free(block)
    blocks = [pool.allocate(KiB)]
    blocks.append(pool.allocate(100 * MiB))
    blocks.append(pool.allocate(rest_mib * MiB))
    for block in blocks:
        pool.free(block)
    pool.release_cached()


@pytest.mark.parametrize(("rest_mib", "cause"), [(20, "fragmentation"), (150, "full")])
def test_a_higher_peak_in_an_earlier_step_shows_that_the_job_needs_more(host, rest_mib, cause):
    watch, pool = memviz.watch("numpy"), memviz.ArenaPool(host, name="mine", init_bytes=512)
    with contextlib.suppress(MemoryError):
        for step in range(4):
            pinning_step(pool, step == 3, rest_mib)
    (failure,) = watch.summary().findings
    assert failure.figures["stranded_bytes"] > 150 * MiB
    assert failure.cause == cause
    assert ("could have gone on to need about 254.0 MiB" in failure.message) == (cause == "full")


def test_a_pool_that_is_nearly_all_in_use_is_full_though_its_scraps_would_do(watch, host):
    pool = memviz.ArenaPool(host, name="mine", init_bytes=256 * MiB)
    blocks = [(pool.allocate(31 * MiB), pool.allocate(MiB)) for _ in range(8)]
    for _, scrap in blocks:
        pool.free(scrap)
    with pytest.raises(MemoryError):
        pool.allocate(2 * MiB)
    (failure,) = watch.summary().findings
    assert (failure.cause, failure.figures["stranded_bytes"]) == ("full", 8 * MiB)


@pytest.mark.parametrize("size", [4 * KiB, 4 * MiB])
@pytest.mark.parametrize(("writer", "uploads"), [("none", 59), ("same", 0), ("other", 10)])
def test_only_uploads_with_nothing_new_are_ping_pong(watch, host, size, writer, uploads):
    buffer = memviz.SyncedMemory(size, device=host)
    for step in range(60):
        if writer == "other" and step > 10:
            buffer.mutable_cpu_data()[size // 3] = step
        else:
            buffer.mutable_cpu_data()[size // 3] = step * (writer == "same" and step > 10)
        buffer.mutable_gpu_data()
    found = [(f.kind, f.figures["uploads"], f.bytes) for f in watch.summary().findings]
    assert found == [("ping_pong", uploads, uploads * size)] * bool(uploads)


def test_uploads_past_the_checks_are_not_counted_as_needless(watch, host):
    buffer = memviz.SyncedMemory(KiB, device=host)
    for _ in range(1501):
        buffer.mutable_cpu_data()
        buffer.gpu_data()
    (finding,) = watch.summary().findings
    assert finding.figures["uploads"] == 1024
    assert "Another 476 were not checked" in finding.message


def test_a_leak_is_found_among_more_holding_stacks_than_have_a_series(watch):
    held, kept = [], []
    for line in range(1500):
        exec("\n" * line + "for _ in range(3): held.append(np.empty(100))")
    for _ in range(100):
        kept.append(np.empty(MiB, "uint8"))
    assert [leak.bytes for leak in leaks(watch)] == [sum(array.nbytes for array in kept)]
    assert len(held) == 4500
