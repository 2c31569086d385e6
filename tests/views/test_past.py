"""A pool as it was at an earlier moment."""

import random
from array import array

import pytest

import memviz
from memviz.capture import window
from memviz.capture.recorder import RECORDER
from memviz.history import past
from memviz.history.layout import MAX_PIECES, State, layout_of
from memviz.ledger.playback import batches_of
from memviz.views.state.address_map import PIECE_FIELDS
from memviz.views.state.columns import columns_in
from tests.support.runs import DATA, Workload
from tests.support.tools import KiB, MiB, in_smaller_batches

TRACES = [
    *("pytorch/varlen.pickle.gz", "pytorch/varlen_wrapped.pickle.gz", "pytorch/streams.pickle.gz"),
    *(
        "pytorch/varlen_expandable.pickle.gz",
        "pytorch/graphs.pickle.gz",
    ),
    *("rmm/sort.dev0.csv", "recordings/v2-libraries.memviz", "trainer/batch_of_64.memviz"),
]


def pieces_in(moment):
    data, width = array("d", moment["layout"]["pieces"]), len(PIECE_FIELDS)
    rows = (data[at : at + width] for at in range(0, len(data), width))
    return [dict(zip(PIECE_FIELDS, row, strict=True)) for row in rows]


@pytest.mark.parametrize("history_events", [2**16, 512])
@pytest.mark.parametrize("seed", range(3))
def test_each_moment_is_what_the_ledger_held_then(seed, history_events, monkeypatch):
    monkeypatch.setattr(past, "EVENTS_BETWEEN_CHECKPOINTS", 100)
    monkeypatch.setattr(window, "batches_of", lambda *a: [*in_smaller_batches(batches_of(*a), 64)])
    watch, chance, then = memviz.watch(history_events=history_events), random.Random(seed), []
    work = Workload(watch)
    for _ in range(150):
        work.steps(chance, 12)
        ledgers = [place.ledger for place in watch.data.places()]
        then += [(each.number, RECORDER.history.cursor, layout_of(each)) for each in ledgers]
    watch.stop()
    frozen = watch.data.freeze()
    assert len(frozen.pieces) > 4
    found, kept = past.Past(frozen, frozen.places), 0

    def timeless(layout):
        return [(*s[:3], [piece[:-1] for piece in s.pieces]) for s in layout]

    then = [moment for moment in then if found.has(moment[0])]  # not other tests' dead pools
    for number, cursor, layout in chance.sample(then, 400):
        if (place := found.place_at(number, cursor)) is None:
            assert cursor < RECORDER.history.cursor - history_events
        else:
            assert timeless(layout_of(place.ledger)) == timeless(layout)
            kept += 1
    assert kept > 50


@pytest.mark.parametrize("name", TRACES)
def test_the_columns_and_the_moments_of_a_real_trace_agree(name):
    run = memviz.open(DATA / name)
    dashboard = run._frozen_dashboard()
    pool = dashboard.pools()[0]
    columns = columns_in(pool)
    assert max(column.in_use[0] for column in columns) == pytest.approx(pool["peak_in_use"])
    for column in columns[:: len(columns) // 12 + 1]:
        moment = dashboard.moment(
            pool["id"], {"cursor": column.cursors[0], "time": column.peak_time}
        )
        held = {site["key"]: site["bytes"] for site in moment["sites"]}
        assert sum(held.values()) == moment["in_use"] == pytest.approx(column.in_use[0])
        drawn = [pair[0] for pair in column.sites[:-1]]
        assert drawn == pytest.approx([held.get(s and s["key"], 0) for s in pool["sites"]])
        assert sum(piece["in_use"] for piece in pieces_in(moment)) == moment["in_use"]
        assert sum(row["in_use"] for row in moment["buckets"]) == moment["in_use"]
        assert sum(f[2] for f in moment["flames"] if f[0] == 0) >= 0.97 * moment["in_use"]


def test_the_peak_of_a_file_has_the_sites_that_its_summary_has():
    run = memviz.open(DATA / "pytorch/varlen.pickle.gz")
    dashboard = run._frozen_dashboard()
    moment, words = dashboard.moment_at(dashboard.pools()[0], "peak")
    told = [site.at_peak_bytes for site in run.summary().sites if site.at_peak_bytes]
    assert (words, [s["bytes"] for s in moment["sites"]]) == ("at the peak", sorted(told)[::-1])


@pytest.mark.parametrize(
    "path", sorted((DATA / "recordings").glob("*.memviz")), ids=lambda p: p.stem
)
def test_the_peak_is_whole_though_its_events_are_lost_or_it_was_only_counted(path):
    run = memviz.open(path)
    dashboard = run._frozen_dashboard()
    pools = [pool for pool in dashboard.pools() if pool["has_blocks"] and pool["has_history"]]
    assert [dashboard.moment_at(pool, "peak")[0]["in_use"] for pool in pools] == [
        pool["peak_in_use"] for pool in pools
    ]
    assert pools


def test_the_map_of_very_many_blocks_is_bounded_and_loses_no_byte(host):
    watch, pool = memviz.watch(), memviz.ArenaPool(host, init_bytes=64 * MiB)
    chance = random.Random(0)
    blocks = [pool.allocate(chance.randrange(1, 2 * KiB)) for _ in range(30_000)]
    for block in chance.sample(blocks, 15_000):
        pool.free(block)
    (place,) = (place for place in watch.data.places() if place.facts.name == pool.name)
    pieces = [piece for stretch in layout_of(place.ledger) for piece in stretch.pieces]
    assert len(pieces) <= 2 * MAX_PIECES
    assert State.MIXED in {piece.state for piece in pieces}
    assert sum(piece.blocks for piece in pieces) == 15_000
    assert sum(piece.in_use_bytes for piece in pieces) == pool.stats().in_use_bytes
    assert sum(piece.size_bytes for piece in pieces) == pool.stats().reserved_bytes


def test_a_zoom_has_finer_columns_with_the_same_peak():
    dashboard = memviz.open(DATA / "pytorch/varlen.pickle.gz")._frozen_dashboard()
    pool = dashboard.pools()[0]
    before, *coarse = columns_in(pool)[200:210]
    finer = dashboard.zoomed(pool["id"], before.cursors[1], coarse[-1].cursors[1], before.end)
    columns = columns_in(finer)
    assert len(columns) > 1.5 * len(coarse)
    assert max(c.in_use[0] for c in columns[1:]) == max(c.in_use[0] for c in coarse)
    assert columns[-1].in_use[1] == coarse[-1].in_use[1]
