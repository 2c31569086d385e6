import functools
import operator
from array import array

import memviz
from tests.support.tools import KiB, MiB, here


def floats(columns, name):
    return list(array("f", columns[name]))


def pool_in(watch, name):
    pools = [pool for pool in watch._frame()["pools"] if pool["name"] == name]
    return min(pools, key=lambda pool: pool["device"])


def test_a_frame_stays_small_and_keeps_a_spike(host):
    watch, pool = memviz.watch(), memviz.BucketPool(host)
    for step in range(100_000):
        pool.free(pool.allocate(50 * MiB if step == 123 else 1 + step % 500))
    drawn = pool_in(watch, pool.name)
    assert sum(map(len, drawn["timeline"].values())) <= 16 * KiB
    assert max(floats(drawn["timeline"], "in_use_high")) == 50 * MiB + 32
    assert [bucket["label"] for bucket in drawn["buckets"]][-2:] == ["52,428,832 B", "492 more"]
    assert sum(bucket["cached"] for bucket in drawn["buckets"]) == pool.stats().cached_bytes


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
    (lane,) = watch._frame()["lanes"]
    assert (lane["head"], lane["to_device"], lane["to_host"]) == ("SYNCED", 5000, 5000)
    assert lane["last_move"] == f"cpu_data() at views/{line.rpartition('/')[2]}"
    heads, tags = floats(lane["timeline"], "head"), list(map(int, floats(lane["timeline"], "tags")))
    assert len(heads) <= 256
    assert heads[-1] == memviz.Head.SYNCED.value
    assert functools.reduce(operator.or_, tags[:-1]) == 2 | 4 | 16 | 32  # ping-pong is never synced


def test_the_most_recently_active_buffers_get_the_lanes(host):
    watch = memviz.watch()
    buffers = [memviz.SyncedMemory(8, name=str(n), device=host) for n in range(300)]
    buffers[0].cpu_data()
    frame = watch._frame()
    assert [int(lane["name"]) for lane in frame["lanes"]] == [0, *range(293, 300)]
    assert frame["more_lanes"] == 292
