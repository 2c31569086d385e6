"""Goes back through a run's events, for a pool at an earlier moment or for a stretch in detail."""

from collections.abc import Sequence

from memviz.history._native import SiteSeries, read_events
from memviz.history.past import Past
from memviz.history.run_data import RunData
from memviz.history.series import RunSeries
from memviz.ledger.ledger_set import Place, read_pools
from memviz.views.state.moment import Moments
from memviz.views.state.part import Part

MAX_ZOOMED_EVENTS, ZOOMED_COLUMNS = 1_500_000, 1024

_NOT_KEPT = (
    "The blocks of that moment are no longer kept. To keep more, raise history_events or "
    "--max-size."
)
_ONLY_COUNTED = "That peak is known from the library's counters, and not from its blocks."


class Recall:
    """Of a live run, it reads one pool's events when asked, and again if asked for later ones."""

    def __init__(self, run: RunData, moments: Moments) -> None:
        self._run, self._moments = run, moments
        self._past: Past | None = None
        self._is_final = False

    def read_to_the_end(self, places: Sequence[Place], all_series: Sequence[RunSeries]) -> None:
        """Of a finished run."""
        self._past, self._is_final = Past(self._run.freeze(), places, all_series), True

    @property
    def events_for_a_moment(self) -> int:
        """About how much work `moment` is."""
        playback = self._run.freeze()
        blocks = sum(place.ledger.counters["live_blocks"] for place in playback.places)
        return min(playback.cursor - playback.start_cursor, 250_000) + 3 * blocks + 1

    def _past_with(self, number: int, cursor: int | None) -> Past:
        """With no cursor, as far as the run has got."""
        past = self._past
        if cursor is None:
            cursor = 0 if self._is_final else 2**63
        if past is None or not (past.has(number) and cursor <= past.playback.cursor):
            playback = self._run.freeze()
            places = [place for place in playback.places if place.ledger.number == number]
            past = Past(playback, places)
            self._past = self._past if self._is_final else past
        return past

    def cursor_at(self, number: int, time_ns: int) -> int | None:
        return self._past_with(number, 0).cursor_at(number, time_ns)

    def moment(self, number: int, when: Part) -> Part:
        """`when` has a cursor and a time. If it is of the kind "peak", it has its bytes too."""
        part = {"cursor": (cursor := when["cursor"]), "pool": number, "time": when["time"]}
        past = self._past_with(number, cursor)
        end = next((p for p in past.playback.places if p.ledger.number == number), None)
        if end is None:
            return part | {"missing": _NOT_KEPT}
        then = None if cursor is None else past.place_at(number, cursor)
        is_peak = when.get("kind") == "peak"
        if then is None:
            return part | {"missing": _NOT_KEPT} | (self._moments.peak(end) if is_peak else {})
        if is_peak and then.ledger.counters["in_use_bytes"] < when["bytes"]:
            return part | {"missing": _ONLY_COUNTED} | self._moments.peak(end)
        whole_run = read_pools([end], ["buckets"])[0]
        return part | self._moments.earlier(then, whole_run) | {"time": when["time"]}

    def in_detail(
        self, number: int, first: int | None, last: int | None, first_ns: int, like: RunSeries
    ) -> SiteSeries | None:
        """From one cursor to another, where None is as far as there is."""
        past = self._past_with(number, last)
        first = past.first if first is None else first
        last = min(last or 2**63, past.playback.cursor)
        then = past.place_at(number, first) if 0 < last - first <= MAX_ZOOMED_EVENTS else None
        if then is None:
            return None
        site_series = SiteSeries(then.ledger, like.sites.slot_of, ZOOMED_COLUMNS, like.by_label)
        site_series.begin(first_ns, first)
        site_series.settle(then.ledger)
        for cursor, records in past.between(first, last):
            read_events(records, cursor, {number: site_series})
        return site_series
