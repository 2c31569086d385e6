"""What the panels are given to draw."""

import functools
import json
import operator
import threading
from array import array
from pathlib import Path

import memviz
from memviz.api import watch as api
from memviz.capture.recorder import Pool, Registration
from memviz.views.state.columns import columns_in
from memviz.views.state.dashboard import DashboardState
from memviz.views.state.flames import CallPath, flames_part
from tests.support.live import frame_of
from tests.support.tools import KiB, MiB, here, needs, run_python

PROGRAMS = Path(__file__).with_name("programs")


def doubles(columns, name):
    return list(array("d", columns[name]))


def pool_in(watch, name):
    pools = [part for key, part in frame_of(watch).items() if key.startswith("pool_")]
    return min((pool for pool in pools if pool["name"] == name), key=lambda pool: pool["device"])


def size_of(parts):
    return len(json.dumps(parts, default=lambda data: "." * len(data)))


def test_a_long_file_shows_its_lines_and_blocks_before_its_events_are_read(host, monkeypatch):
    with memviz.watch("numpy") as watch:
        pool = memviz.ArenaPool(host, init_bytes=MiB)
        _kept, line = pool.allocate(4 * KiB), here()
    monkeypatch.setattr("memviz.views.state.dashboard.EVENTS_FOR_A_SKETCH", 1)
    dashboard = DashboardState(watch.data)
    with monkeypatch.context() as patch:
        patch.setattr("memviz.views.state.recall.Past", None)
        sketch = dashboard.sketch()
    (slot,) = (n for n in sketch["run"]["slots"] if sketch[f"pool_{n}"]["name"] == pool.name)
    assert [(s["key"], s["bytes"]) for s in sketch[f"now_{slot}"]["sites"]] == [(line, 4 * KiB)]
    assert [site["key"] for site in sketch[f"map_{slot}"]["sites"]] == [line]
    dashboard.update()
    assert dashboard.is_final
    assert dashboard.parts[f"now_{slot}"] == sketch[f"now_{slot}"]


def test_a_frame_stays_small_and_keeps_a_spike(host):
    watch, pool = memviz.watch(), memviz.BucketPool(host)
    for step in range(200_000):
        pool.free(pool.allocate(50 * MiB if step == 123 else 1 + step % 500))
        if step % 10_000 == 0:
            assert size_of(pool_in(watch, pool.name)) < 160 * KiB
    drawn = pool_in(watch, pool.name)
    assert max(column.in_use[0] for column in columns_in(drawn)) == 50 * MiB + 32
    assert [bucket["label"] for bucket in drawn["buckets"]][-2:] == ["52,428,832 B", "488 more"]
    assert sum(bucket["cached"] for bucket in drawn["buckets"]) == pool.stats().cached_bytes


def test_a_spike_is_kept_though_its_events_were_overwritten(host):
    watch, pool = memviz.watch(history_events=1024), memviz.BucketPool(host, rounding="round")
    pool.free(pool.allocate(32 * MiB))
    for _ in range(5000):
        pool.free(pool.allocate(KiB))
    drawn = pool_in(watch, pool.name)
    assert max(doubles(drawn["totals"], "high")) == 32 * MiB
    moment = watch._live_view().dashboard.moment(drawn["id"], drawn["jumps"][0])
    assert "no longer kept" in moment["missing"]
    assert [site["bytes"] for site in moment["sites"]] == [32 * MiB]


def test_a_part_that_has_not_changed_is_the_same_object(host):
    watch = memviz.watch()
    busy, still = (memviz.BucketPool(host, name=name) for name in ("busy", "still"))
    busy.allocate(KiB), still.allocate(KiB)
    before = {name: pool_in(watch, name) for name in ("busy", "still")}
    busy.allocate(KiB)
    assert pool_in(watch, "still") is before["still"]
    assert pool_in(watch, "busy")["in_use"] == 2 * before["busy"]["in_use"]


def test_a_site_keeps_its_colour_when_another_overtakes_it(host):
    watch, pool = memviz.watch(), memviz.BucketPool(host)
    _, first = pool.allocate(KiB * 64), here()

    def colours():
        return {site["key"]: n for n, site in enumerate(pool_in(watch, pool.name)["sites"]) if site}

    before = colours()[first]
    _, second = pool.allocate(MiB), here()
    assert colours()[first] == before != colours()[second]


def test_a_frame_never_waits_for_the_stop_that_is_waiting_for_it(host):
    with memviz.watch() as watch:
        memviz.BucketPool(host).allocate(KiB)
        dashboard = watch._live_view().dashboard
    frame = threading.Thread(target=dashboard._places, daemon=True)
    with api.CHANGING:
        frame.start()
        frame.join(10)
        assert not frame.is_alive()


def test_memory_from_before_has_a_row_with_unknown_counts(cp):
    earlier = cp.empty(MiB, "uint8")
    cp.empty(2 * MiB, "uint8")
    rows = pool_in(memviz.watch("cupy"), "cupy")["buckets"]
    assert [(r["label"], r["in_use"], r["cached"], r["cached_blocks"]) for r in rows] == [
        ("size unknown", earlier.nbytes, 2 * MiB, None)
    ]


def test_a_lane_has_the_heads_copies_and_last_line(host):
    watch, buffer = memviz.watch(), memviz.SyncedMemory(8, name="weights", device=host)
    for _ in range(5000):
        buffer.mutable_cpu_data(), buffer.mutable_gpu_data()
    _, line = buffer.cpu_data(), here()
    (lane,) = frame_of(watch)["heads"]["lanes"]
    assert (lane["head"], lane["to_device"], lane["to_host"]) == ("SYNCED", 5000, 5000)
    assert lane["last_move"] == f"cpu_data() at views/{line.rpartition('/')[2]}"
    heads, tags = (list(map(int, doubles(lane["timeline"], name))) for name in ("head", "tags"))
    assert len(heads) <= 256
    assert heads[-1] == memviz.Head.SYNCED.value
    assert functools.reduce(operator.or_, tags[:-1]) == 2 | 4 | 16 | 32  # ping-pong is never synced


def test_the_most_recently_active_buffers_get_the_lanes(host):
    watch = memviz.watch()
    buffers = [memviz.SyncedMemory(8, name=str(n), device=host) for n in range(300)]
    buffers[0].cpu_data()
    heads = frame_of(watch)["heads"]
    assert [int(lane["name"]) for lane in heads["lanes"]] == [0, *range(293, 300)]
    assert heads["more_lanes"] == 292


def test_a_cell_that_runs_again_goes_by_its_new_number_in_every_part(tmp_path):
    needs("ipykernel")
    run_python(PROGRAMS / "cell_run_again.py", str(tmp_path))


def test_memory_from_before_the_watch_has_one_row():
    _registration = Registration(pool := Pool("library"))
    pool.ledger_on("host").sample(1, 2**30, 2**30)
    (dashboard := DashboardState(memviz.watch("numpy").data)).update()
    now = dashboard.parts[f"now_{dashboard._slots[pool.ledger_on('host').number]}"]
    assert [site["key"] for site in now["sites"]] == [site["key"] for site in now["whole_run"]]


def test_a_line_has_one_colour_in_all_pools(host):
    with memviz.watch("numpy") as watch:
        first, second = (memviz.DirectAllocator(host, name=name) for name in "ab")
        for pool, sizes in ((first, (2**22, 2**20)), (second, (2**20, 2**22))):
            weights = pool.allocate(sizes[0])
            batch = pool.allocate(sizes[1])
            pool.free(weights), pool.free(batch)
    one, other = watch._frozen_dashboard().pools()[:2]
    assert one["sites"] == other["sites"]
    assert sum(map(bool, one["sites"])) == 2


def test_the_flame_graph_keeps_a_line_that_shares_its_calls_with_another():
    calls = ("a.py:1 in <module>", "lib.py:5 in fit", "lib.py:9 in step")
    paths = [CallPath((*calls, "b.py:2 in hook"), 10, 1, 7), CallPath(calls, 990, 0, 8)]
    flames = flames_part(paths, ["a.py:1", "b.py:2"], 1000)["flames"]
    assert [(flame[3], flame[2]) for flame in flames[:1]] == [("a.py:1 in <module>", 1000)]
