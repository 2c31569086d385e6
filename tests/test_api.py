import json
import threading
from pathlib import Path

import numpy as np
import pytest

import memviz
from memviz.capture.recorder import RECORDER
from tests.support.live import frame_of
from tests.support.tools import MiB, figures, here, run_python

PROGRAMS = Path(__file__).with_name("programs")


def test_importing_starts_nothing_and_loads_no_framework():
    run_python(PROGRAMS / "import_starts_nothing.py")


def test_with_no_gpu_numpy_is_watched():
    run_python(PROGRAMS / "default_without_gpu.py", CUDA_VISIBLE_DEVICES="")


def test_a_watch_starts_from_the_live_blocks_with_fresh_peaks_and_counts(host):
    pool = memviz.DirectAllocator(host)
    pool.free(pool.allocate(10 * MiB))
    earlier, line = pool.allocate(1000), here()
    watch = memviz.watch()
    pool.allocate(500)
    seen = figures(watch, pool.name)
    assert (seen.allocations, seen.before_watch_bytes, seen.peak_in_use_bytes) == (1, 1000, 1500)
    assert "1000 B in use is from before the watch" in repr(watch.summary())
    pool.free(earlier)
    assert figures(watch, pool.name).before_watch_bytes == 0
    (site,) = (site for site in watch.summary().sites if site.site == line)
    assert (site.in_use_bytes, site.at_peak_bytes, site.allocations) == (0, 1000, 0)


def test_stopping_freezes_the_figures_and_a_new_watch_stops_the_old(host):
    pool, first = memviz.BucketPool(host), memviz.watch()
    pool.allocate(100)
    second = memviz.watch()
    frozen = first.summary().to_dict()
    pool.allocate(100)
    first.stop()
    first.mark("too late")
    pool.allocate(100)
    assert first.summary().to_dict() == frozen
    assert [figures(watch, pool.name).allocations for watch in (first, second)] == [1, 2]
    assert frame_of(second)["run"]["marks"] == []


def test_the_summary_is_json_with_the_promised_keys(host):
    with memviz.watch() as watch:
        pool = memviz.BucketPool(host, name="frames")
        pool.free(pool.allocate(5000))
        pool.allocate(1000)
    data = watch.summary().to_dict()
    assert json.loads(json.dumps(data)) == data
    assert data["findings"] == []
    (frames,) = (pool for pool in data["pools"] if pool["name"] == "frames")
    promised = {
        "device": "host",
        "allocations": 2,
        "requested_bytes": 1000,
        "in_use_bytes": 1032,
        "reserved_bytes": 6064,
        "peak_requested_bytes": 5000,
        "peak_in_use_bytes": 5032,
        "peak_reserved_bytes": 6064,
    }
    assert {key: frames[key] for key in promised} == promised


def test_a_cell_that_makes_its_pool_again_shows_one_pool(host):
    for _ in range(3):
        watch = memviz.watch()
        pool = memviz.BucketPool(host, name="frames")
        block = pool.allocate(100)
        names = [pool.name for pool in watch.summary().pools if "frames" in pool.name]
        assert names == [pool.name] == ["frames"]
    pool.free(block)


def test_a_cell_that_makes_its_pool_before_its_watch_keeps_the_name(host):
    for _ in range(3):
        pool = memviz.BucketPool(host, name="frames")
        watch = memviz.watch()
        pool.free(pool.allocate(100))
        assert figures(watch, "frames").allocations == 1


def test_dead_pools_are_remembered_only_up_to_a_bound(host):
    watch = memviz.watch()
    for _ in range(200):
        memviz.DirectAllocator(host, name="brief").allocate(1)
    assert sum(pool.name.startswith("brief") for pool in watch.summary().pools) == 64


def test_counters_only_keeps_the_figures_and_drops_the_sites():
    watch = memviz.watch("numpy", detail="counters")
    array = np.empty(MiB, "uint8")
    top = watch.summary().sites[0]
    assert (top.site, top.in_use_bytes) == ("(no stack)", array.nbytes)


def test_a_short_history_leaves_the_ledger_exact(host):
    watch, pool = memviz.watch(history_events=10), memviz.BucketPool(host)
    cursor = RECORDER.history.cursor
    for _ in range(100):
        pool.allocate(68)
    assert RECORDER.history.oldest == cursor + 190
    assert figures(watch, pool.name).in_use_bytes == 10_000


@pytest.mark.parametrize(
    ("libraries", "options", "message"),
    [
        (["caffe"], {}, "Can't watch 'caffe'"),
        ([["numpy"]], {}, r"Can't watch \['numpy'\]"),
        ([], {"detail": "some"}, "detail must be"),
        ([], {"history_events": -1}, "history_events must be"),
    ],
)
def test_a_bad_call_is_named_and_leaves_the_running_watch(libraries, options, message):
    running = memviz.watch()
    with pytest.raises(ValueError, match=message):
        memviz.watch(*libraries, **options)
    assert "running" in repr(running)


def test_a_stopped_watch_does_not_pretend_to_start_again():
    watch = memviz.watch()
    watch.stop()
    with pytest.raises(RuntimeError, match="stopped"), watch:
        pass


def test_outside_a_notebook_show_prints_the_summary(capsys):
    threads = threading.active_count()
    memviz.watch("numpy").show()
    assert "peak in use" in capsys.readouterr().out
    assert threading.active_count() == threads
