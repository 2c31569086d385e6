import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import memviz
from tests.support.live import frame_of
from tests.support.runs import DATA
from tests.support.tools import MiB, figures, here

PANELS = ("timeline", "buckets", "segments", "heads")
TRICKY = r"$\frac{$ 100%_"


def words_in(figure):
    figure.savefig(io.BytesIO())
    return " | ".join(text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text")))


@pytest.fixture
def run(host):
    with memviz.watch() as watch:
        pool = memviz.BucketPool(host, name=TRICKY, rounding="round")
        pool.free(pool.allocate(32 * MiB))
        watch.mark(TRICKY)
        for _ in range(20_000):
            pool.free(pool.allocate(MiB))
        memviz.SyncedMemory(8, name=TRICKY, device=host).mutable_cpu_data()
    return watch


@pytest.mark.parametrize("panel", PANELS)
def test_a_panel_draws_on_the_axes_given_and_names_stay_text(run, panel):
    figure = Figure()
    ax, other = figure.subplots(2)
    assert run.plot(panel, ax) is figure
    assert ax.has_data()
    assert not other.has_data()
    assert ax.get_xlabel()
    assert "frac" in words_in(figure)


def test_the_timeline_keeps_one_brief_spike(run):
    (ax,) = run.plot("timeline").axes
    assert "MiB" in ax.get_ylabel()
    assert max(p.vertices[:, 1].max() for p in ax.collections[-1].get_paths()) == 32


def test_timelines_on_shared_axes_have_one_unit_and_both_fit(run):
    large = memviz.open(DATA / "pytorch/varlen.pickle.gz")
    upper, lower = Figure().subplots(2, sharex=True, sharey=True)
    large.plot("timeline", upper), run.plot("timeline", lower)
    assert upper.get_ylabel() == lower.get_ylabel() == "memory, GiB"
    assert max(p.vertices[:, 1].max() for p in lower.collections[-1].get_paths()) == 32 / 1024
    for ax in (upper, lower):
        assert all(ax.viewLim.max >= ax.dataLim.max - 1e-9)


def test_a_figure_has_the_colours_of_the_live_view(host):
    watch, pool = memviz.watch(), memviz.BucketPool(host)
    _, first = pool.allocate(MiB), here()
    frame_of(watch)
    _, second = pool.allocate(8 * MiB), here()
    sites = watch._frozen_dashboard(pool.name).pools()[0]["sites"]
    assert [site["key"] for site in sites[:2]] == [first, second]


def test_buckets_are_those_of_the_moment_asked_for(run):
    def widths(at):
        (ax,) = run.plot("buckets", at=at).axes
        return [[bar.get_width() for bar in bars] for bars in ax.containers]

    assert widths("peak") == [[32], [0]]
    assert widths(TRICKY) == [[0], [32]]
    assert widths("end") == [[0, 0], [1, 32]]


def test_a_failure_is_drawn_with_what_was_stranded():
    words = words_in(memviz.open(DATA / "pytorch/oomfrag.pickle.gz").plot(at="failure"))
    assert all(each in words for each in ("out of memory", "stranded", "cuda:0 at the failure"))


@pytest.mark.parametrize(
    "path", [*sorted((DATA / "recordings").glob("*.memviz")), DATA / "rmm/sort.dev0.csv"], ids=str
)
@pytest.mark.filterwarnings("ignore:.*cut short")
def test_every_format_draws(path):
    run = memviz.open(path)
    assert any(f"{p.name} on {p.device}" in words_in(run.plot()) for p in run.summary().pools)


def test_runs_with_nothing_to_draw_say_so():
    assert "No pool has been used." in words_in(
        memviz.open({"segments": [], "device_traces": []}).plot()
    )
    state_only = memviz.open(DATA / "pytorch/short_nohistory.pickle.gz")
    assert "This file has no history." in words_in(state_only.plot())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"panel": "pie"}, "panel must be one of timeline"),
        ({"ax": Figure().subplots()}, "name the one panel"),
        ({"pool": "jax"}, "This run has no jax. Its pools are"),
        ({"at": "failure"}, "No failure of"),
        ({"at": "noon"}, "This run has no mark 'noon'"),
    ],
)
def test_bad_arguments_are_named(run, arguments, message):
    with pytest.raises(ValueError, match=message):
        run.plot(**arguments)


def test_the_smallest_of_many_pools_can_be_asked_for(host):
    watch, pools = memviz.watch(), [memviz.BucketPool(host, name=f"p{n}") for n in range(20)]
    for n, pool in enumerate(pools):
        pool.allocate(1024 * (n + 1))
    assert "p0 on host: 1.0 KiB in use" in words_in(watch.plot("timeline", pool="p0"))


def test_a_peak_whose_events_are_lost_still_names_its_line(host):
    watch, pool = memviz.watch(history_events=64), memviz.BucketPool(host, rounding="round")
    _, line = pool.free(pool.allocate(32 * MiB)), here()
    for _ in range(200):
        pool.free(pool.allocate(8))
    figure = watch.plot()
    assert f"{line.rpartition('/')[2]}  32.0 MiB" in words_in(figure)
    assert len(figure.axes) == 1


def test_drawing_is_not_watched():
    watch, kept = memviz.watch("numpy"), np.ones(MiB, "uint8")
    before = figures(watch, "numpy").allocations
    watch.plot()._repr_png_()
    after = figures(watch, "numpy")
    assert (after.allocations, after.in_use_bytes) == (before, kept.nbytes)
