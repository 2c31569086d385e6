import csv
import io
from collections import defaultdict

import pytest

import memviz
from memviz.cli.main import main
from tests.support.runs import DATA, snapshot
from tests.support.tools import KiB, MiB, here

FORMULA = '=HYPERLINK("x"),\n2'


@pytest.fixture
def run(tmp_path, host):
    """A small run's file, and the line of its last allocation."""
    pool = memviz.ArenaPool(host, name=FORMULA, init_bytes=MiB)
    pool.allocate(512)
    buffer = memviz.SyncedMemory(4 * KiB, name="@weights", device=host)
    with memviz.watch("numpy") as watch:
        first = pool.allocate(1000)
        watch.mark("-step")
        _, line = pool.allocate(2 * MiB), here()
        pool.free(first)
        with pytest.raises(memviz.OutOfMemoryError):
            pool.allocate(2**30)
        buffer.mutable_cpu_data()
        buffer.mutable_gpu_data()
        buffer.cpu_data()
    watch.save(tmp_path / "run.memviz")
    return tmp_path / "run.memviz", line


def export(path, tmp_path, *options):
    assert main(["export", str(path), "-o", str(tmp_path / "out"), *options]) == 0
    return (tmp_path / "out").read_bytes()


def perfetto_tracks(data):
    """{(parent's name, name): [(time, event)]}, as Perfetto's own schema reads them."""
    schema = pytest.importorskip("perfetto.protos.perfetto.trace.perfetto_trace_pb2")
    trace, described, tracks = schema.Trace.FromString(data), {}, defaultdict(list)
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == len(data)
    for packet in trace.packet:
        assert packet.trusted_packet_sequence_id
        if packet.HasField("track_descriptor"):
            described[packet.track_descriptor.uuid] = packet.track_descriptor
            continue
        event, track = packet.track_event, described[packet.track_event.track_uuid]
        is_of_bytes = track.counter.unit == schema.CounterDescriptor.UNIT_SIZE_BYTES
        assert (event.type == schema.TrackEvent.TYPE_COUNTER) == is_of_bytes
        parent = described[track.parent_uuid].name if track.parent_uuid else None
        tracks[parent, track.name].append((packet.timestamp, event))
    for events in tracks.values():
        types = [schema.TrackEvent.Type.Name(event.type) for _, event in events]
        assert types.count("TYPE_SLICE_BEGIN") == types.count("TYPE_SLICE_END")
        assert [time for time, _ in events] == sorted(time for time, _ in events)
    return tracks


def values(track):
    return [event.counter_value for _, event in track]


def names(track):
    return [event.name for _, event in track if event.name]


def facts(event):
    return {note.name: note.string_value or note.int_value for note in event.debug_annotations}


def test_perfetto_reads_back_counters_marks_and_copies(run, tmp_path):
    tracks = perfetto_tracks(export(run[0], tmp_path, "--to", "perfetto"))
    pool, buffer = f"{FORMULA} on host", "@weights on host"
    assert values(tracks[pool, "in use"]) == [512, 1536, 1536 + 2 * MiB, *[512 + 2 * MiB] * 2]
    assert values(tracks[pool, "reserved"]) == [MiB, 3 * MiB, 3 * MiB]
    ((_, failure),) = tracks[pool, "flushes and failures"]
    assert (failure.name, facts(failure)["requested_bytes"]) == ("out of memory", 2**30)
    assert names(tracks[None, "marks"]) == ["-step"]
    assert names(tracks[buffer, "head"]) == ["HEAD_AT_CPU", "HEAD_AT_GPU", "SYNCED"]
    copies = tracks[buffer, "copies"]
    assert names(copies) == ["copy to device", "copy to host"]
    assert facts(copies[0][1])["bytes"] == 4 * KiB
    took_ns = copies[1][0] - copies[0][0] + copies[3][0] - copies[2][0]
    assert took_ns == memviz.open(run[0]).summary().buffers[0].copy_time_ns


@pytest.mark.parametrize("name", ["streams", "leak", "oomfrag_expandable", "short_nohistory"])
def test_a_snapshots_counters_reach_its_peaks(tmp_path, name):
    path = DATA / "pytorch" / f"{name}.pickle.gz"
    tracks = perfetto_tracks(export(path, tmp_path, "--to", "perfetto"))
    (pool,) = memviz.open(path).summary().pools
    in_use, reserved = (values(tracks["pytorch on cuda:0", key]) for key in ("in use", "reserved"))
    assert (max(in_use), max(reserved)) == (pool.peak_in_use_bytes, pool.peak_reserved_bytes)
    assert in_use[0] == (pool.in_use_bytes if name == "short_nohistory" else 0)
    assert names(tracks[None, "marks"]).count("Optimizer.step#AdamW.step") == 20 * (name == "leak")


def test_where_events_are_gone_perfetto_gets_the_timeline(tmp_path, host, capfd):
    with memviz.watch("numpy", history_events=10) as watch:
        pool = memviz.DirectAllocator(host, name="exported")
        for size in (MiB, *[512] * 50):
            pool.free(pool.allocate(size))
    watch.save(tmp_path / "run")
    tracks = perfetto_tracks(export(tmp_path / "run", tmp_path, "--to", "perfetto"))
    assert max(values(tracks["exported on host", "in use"])) == 512
    assert max(values(tracks["exported on host", "in use, highest in each interval"])) == MiB
    assert "Only 10 of the run's" in capfd.readouterr().err


def test_the_events_table_has_each_event_and_the_levels_after_it(run):
    events = memviz.open(run[0]).to_pandas()
    pool = events[events.pool == FORMULA]
    assert list(pool.kind) == ["allocate", "reserve", "allocate", "free", "failure"]
    assert list(pool.requested_bytes.fillna(-1)) == [1000, -1, 2 * MiB, 1000, 2**30]
    assert list(pool.pool_in_use_bytes) == [1536, 1536, 1536 + 2 * MiB, *[512 + 2 * MiB] * 2]
    assert list(pool.pool_reserved_bytes) == [MiB, *[3 * MiB] * 4]
    assert pool.iloc[2][["site", "detail"]].tolist() == [run[1], "miss"]
    assert events.time_ns.is_monotonic_increasing
    copies = events[events.kind == "copy"]
    assert list(copies.detail) == ["mutable_gpu_data: to device", "cpu_data: to host"]
    assert set(copies.name) == {"@weights"}


def test_a_snapshots_events_and_blocks_are_its_own():
    data = snapshot("streams")
    recording, (trace,) = memviz.open(data), data["device_traces"]
    made = recording.to_pandas("events").query("kind == 'allocate'")
    start_us = trace[0]["time_us"]
    assert made[["address", "requested_bytes", "stream", "time_ns"]].to_numpy().tolist() == [
        [entry["addr"], entry["size"], entry["stream"], (entry["time_us"] - start_us) * 1000]
        for entry in trace
        if entry["action"] == "alloc"
    ]
    blocks, (pool,) = recording.to_pandas("blocks"), recording.summary().pools
    assert blocks.requested_bytes.sum() == pool.requested_bytes
    assert blocks[~blocks.pending].size_bytes.sum() == pool.in_use_bytes


def test_the_sites_table_folds_nothing(host):
    watch, pool = memviz.watch("numpy"), memviz.DirectAllocator(host, name="exported")
    exec(compile("pool.allocate(512)\n" * 150, "many.py", "exec"))
    sites = watch.to_pandas("sites").query("pool == 'exported'")
    assert (len(sites), sites.in_use_bytes.sum()) == (150, 150 * 512)
    assert pool.stats().in_use_bytes == 150 * 512


@pytest.mark.parametrize("table", ["events", "blocks", "sites"])
def test_an_empty_table_has_its_columns_and_csv_has_the_same(run, tmp_path, table):
    frame = memviz.open(run[0]).to_pandas(table)
    empty = memviz.open([]).to_pandas(table)
    assert (len(empty), list(empty.columns)) == (0, list(frame.columns))
    text = export(run[0], tmp_path, "--to", "csv", "--table", table).decode()
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert (list(rows[0]), len(rows)) == (list(frame.columns), len(frame))
    assert f"'{FORMULA}" in {row["pool"] for row in rows}
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "@", "-s"))]
    number = "in_use_bytes" if table == "sites" else "address"
    assert [int(row[number], 0) for row in rows if row[number]] == list(frame[number].dropna())


def test_an_unknown_table_is_named():
    with pytest.raises(ValueError, match="not 'segments'"):
        memviz.open([]).to_pandas("segments")


def test_an_export_replaces_nothing_that_memviz_reads(run, tmp_path, capfd, monkeypatch):
    log = tmp_path / "log.csv"
    log.write_bytes((DATA / "rmm" / "sort.dev0.csv").read_bytes())
    (tmp_path / "snapshot").write_bytes((DATA / "pytorch" / "oomfrag.pickle.gz").read_bytes())
    monkeypatch.setenv("HOME", str(tmp_path))
    for target, cause in (
        (tmp_path / "snapshot", "That is a pickle"),
        (log, "That is an RMM log"),
        (run[0], "That is a recording"),
    ):
        before = target.read_bytes()
        assert main(["export", str(log), "--to", "csv", "-o", f"~/{target.name}"]) == 2
        assert cause in capfd.readouterr().err
        assert target.read_bytes() == before
    (tmp_path / "out").write_bytes(b"\x1f\x8b\x08" + bytes(7) + b"\xff" * 6)
    (tmp_path / "out").chmod(0o600)
    assert export(log, tmp_path, "--to", "csv").startswith(b"time_ns,")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600
