"""What goes wrong only late in a run: counts that overflow, and bounds that have been reached."""

import pytest

import memviz
from memviz.ledger._native import scratch_ledger
from memviz.model.events import Cause, Outcome
from memviz.views.state.dashboard import DashboardState
from tests.support.live import scrape
from tests.support.tools import MiB, here


def pool_on(dashboard):
    return next(pool for pool in dashboard.pools() if pool["name"] == "own")


def churn(pool, count=3000):
    for _ in range(count):
        pool.free(pool.allocate(100))


def test_bytes_requested_past_64_bits_stay_positive():
    watch = memviz.watch("numpy")
    pool = memviz.BucketPool(memviz.SimulatedDevice(), name="own")
    for _ in range(9000):
        pool.free(pool.allocate(2**50))
    sums = scrape(watch.serve_metrics(port=0), pool="own")
    assert [value for name, value in sums.items() if name.endswith("_sum")] == [9000 * 2**50]
    assert watch.summary().sites[0].allocated_bytes == 2**63 - 1


@pytest.mark.parametrize("names", ["a", "abcde"])
def test_a_leaks_rate_holds_after_the_first_marks_are_gone(host, names):
    watch, pool, kept = memviz.watch("numpy"), memviz.DirectAllocator(host), []
    for _ in range(6000):
        kept.append(pool.allocate(4096))
        for name in names:
            watch.mark(name)
    (leak,) = watch.summary().findings
    assert leak.figures["bytes_per_step"] == 4096


def test_a_forced_flush_is_not_timed_from_an_earlier_release():
    ledger = scratch_ledger()
    for address in (4096, 8192):
        ledger.reserve(1, address, 512, 0, 0)
    ledger.release(10, 4096)
    ledger.allocate(20, 8192, 512, 512, 0, 0, Outcome.HIT)
    ledger.free(30, 8192, 0)
    ledger.release(1000, 8192)
    ledger.flush(1002, 512, Cause.REFUSED, 0)
    ledger.reserve(1005, 4096, 1024, 0, 0)
    assert ledger.counters["forced_ns"] == 5


def test_an_empty_segment_or_block_is_none():
    ledger = scratch_ledger()
    ledger.reserve(1, 4096, 0, 0, 0)
    ledger.allocate(1, 0, 0, 0, 0, 0, Outcome.HIT)
    ledger.failure(2, 100, 0, 0)
    assert (ledger.counters["live_blocks"], ledger.counters["failures"]) == (0, 1)


def test_a_peak_whose_events_are_gone_is_not_taken_for_an_earlier_one(host):
    dashboard = DashboardState(memviz.watch("numpy", history_events=1000).data)
    pool = memviz.DirectAllocator(host, name="own")
    pool.free(pool.allocate(MiB))
    for _ in range(3):
        dashboard.update()
    line = pool.free(pool.allocate(50 * MiB)) or here()
    churn(pool)
    dashboard.update()
    moment = dashboard.moment(pool_on(dashboard)["id"], pool_on(dashboard)["jumps"][0])
    assert [(site["key"], site["bytes"]) for site in moment["sites"]] == [(line, 50 * MiB)]


def test_two_overruns_of_the_history_in_a_row_leave_the_earlier_timeline(host):
    def overrun_once(stack):
        sites._site_of = site_of
        churn(pool)
        return site_of(stack)

    dashboard = DashboardState(memviz.watch("numpy", history_events=1000).data)
    pool, sites = memviz.DirectAllocator(host, name="own"), dashboard._run_series.sites
    pool.free(pool.allocate(20 * MiB))
    dashboard.update()
    site_of, sites._site_of = sites._site_of, overrun_once
    churn(pool)
    dashboard.update()
    assert len(dashboard._run_series.holes) == 2
    assert dashboard._run_series.by_pool[pool_on(dashboard)["id"]].highest()[0] == 20 * MiB


def test_many_short_cells_do_not_hold_back_the_frames_of_the_next(host):
    dashboard, pool = DashboardState(memviz.watch("numpy").data), memviz.ArenaPool(host, name="own")
    kept = [pool.allocate(1) for _ in range(50_000)]
    for _ in range(40):
        kept.append(pool.allocate(1))
        dashboard.update(thoroughly=True)
    kept.append(pool.allocate(1))
    dashboard.update()
    assert not dashboard.is_behind
