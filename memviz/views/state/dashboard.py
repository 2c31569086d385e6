"""Keeps the parts of one run's dashboard up to date."""

import functools
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

from memviz.analysis.choices import time_of
from memviz.capture.budget import Budget
from memviz.findings import PARTS as FINDINGS_PARTS
from memviz.findings import diagnose
from memviz.findings.advisor import Advisor
from memviz.findings.answers import summary_of
from memviz.history.run_data import RunData
from memviz.history.series import RunSeries, Sites
from memviz.ledger.ledger_set import Place
from memviz.model.readings import PoolReading, Reading
from memviz.views.state.columns import columns_of
from memviz.views.state.heads import heads_part
from memviz.views.state.layers import Grouping, LabelNames
from memviz.views.state.moment import Moments
from memviz.views.state.part import Part, seconds
from memviz.views.state.pool import pool_part, recolour
from memviz.views.state.recall import Recall
from memviz.views.state.run import findings_part, is_shown, run_part
from memviz.views.state.stackings import Stackings

MAX_POOLS = 16
LIVE_COLUMNS, FILE_COLUMNS = 384, 2048
EVENTS_FOR_A_SKETCH = 2_000_000

PARTS = (
    *("run", "findings", "heads", "moments"),
    *(f"{name}_{slot}" for name in ("pool", "now", "map") for slot in range(MAX_POOLS)),
)

# While a run is live: the share of the time that each may take, and the seconds that it can save.
LINES, BLOCKS, FINDINGS, JUMPS = (0.003, 0.1), (0.002, 0.05), (0.001, 0.05), (0.001, 0.1)
FRAMES_FOR_COLOURS = 8


class DashboardState:
    """`parts` holds the latest of each. A part that has not changed stays the very same object.

    It has the largest pools, or the largest of those numbered in `only`. Sites keep the colours
    that they have on the dashboard it is `like`.
    """

    def __init__(
        self,
        run: RunData,
        only: Collection[int] = (),
        like: "DashboardState | None" = None,
        columns: int = FILE_COLUMNS,
    ) -> None:
        self.run, self._only, self._lock = run, only, threading.RLock()
        self.parts: dict[str, Part] = {}
        self.is_final = self.is_behind = self.has_jumps_to_keep = False
        start_ns, start_cursor = run.beginning()
        labels = LabelNames(functools.cache(lambda: run.peek().layers))
        self._start_ns, self._moments = start_ns, Moments(run.stack, labels, start_ns)
        columns = LIVE_COLUMNS if run.is_live else columns
        self._run_series = RunSeries(Sites(self._moments.site_of), columns, start_cursor, start_ns)
        self._stackings = Stackings(labels, columns, start_cursor, start_ns)
        self._slots: dict[int, int] = {}
        self._colours: dict[int, list[int]] = {}
        liked = like.pools() if like and "run" in like.parts else []
        self._liked: dict[object, list[Any]] = {(p["name"], p["device"]): p["sites"] for p in liked}
        self._liked |= {p["name"]: p["sites"] for p in reversed(liked)}
        self._drawn: dict[str, object] = {}
        self.recall = Recall(run, self._moments)
        self._frames = 0
        self._wanted: set[tuple[int, int]] = set()
        self._kept: dict[tuple[int, int], Part] = {}
        self._budgets = {use: Budget(*use) for use in (LINES, BLOCKS, FINDINGS, JUMPS)}

    def update(self, *, thoroughly: bool = False) -> None:
        """Unless `thoroughly`, the costly parts wait for their turn, and it `is_behind`."""
        if self.is_final:
            return
        # First, so that a final label is never on figures that are not.
        label = None if self.run.is_live else self.run.label
        thoroughly = thoroughly or label is not None
        reading = self.run.peek("buckets", "timeline", "buffers")
        # With no lock held: a summary may wait for a watch that is stopping, and that for us.
        findings = self._findings(reading, thoroughly)
        with self._lock:
            if self.is_final:
                return
            state = _state(reading), reading.gpus
            self.is_behind = findings is None and self._drawn.get("findings") != state
            if findings is not None:
                self._put("findings", findings)
            self._follow_cell_numbers(thoroughly)
            self._update(reading, label, thoroughly)
            if thoroughly:  # or many short cells would leave a debt for the next long one
                self._budgets |= {use: Budget(*use) for use in (LINES, BLOCKS, FINDINGS)}
            self.is_final = label is not None
        if label is None:
            self.keep_jumps()

    def keep_jumps(self) -> None:
        """A busy kernel can't be asked for the peak or a failure, and their events will not last.
        So each is worked out unasked, once it has stood for a frame."""
        wanted = {
            (pool["id"], jump["cursor"]): jump
            for pool in self.pools()
            if (pool["has_blocks"] and pool["in_use"] != pool["peak_in_use"]) or pool["failures"]
            for jump in (pool["jumps"][0], pool["jumps"][-1])
            if jump["cursor"] is not None
        }
        standing, self._wanted = [key for key in wanted if key in self._wanted], set(wanted)
        kept = {key: moment for key, moment in self._kept.items() if key in wanted}
        for number, cursor in standing:
            if (number, cursor) not in kept and self._budgets[JUMPS].allows():
                with self._budgets[JUMPS].spending():
                    kept[number, cursor] = self.moment(number, wanted[number, cursor])
        with self._lock:
            if not self.is_final and kept.keys() != self._kept.keys():
                self._kept, moments = kept, dict[str, Part]()
                for (number, _), moment in kept.items():
                    moments.setdefault(str(number), {"stored": []})["stored"].append(moment)
                self.parts["moments"] = moments
            self.has_jumps_to_keep = len(kept) < len(wanted)

    def sketch(self) -> dict[str, Part] | None:
        """For a finished run whose events take a while to read: its totals over time, and its lines
        and blocks at the end, which need no event."""
        if "run" in self.parts or self.run.is_live:
            return None
        playback = self.run.freeze()
        if sum(piece.events for piece in playback.pieces) < EVENTS_FOR_A_SKETCH:
            return None
        reading, site_of = self.run.peek("buckets", "timeline", "buffers"), self._moments.site_of
        pools, places = self._seat(reading.pools), self._places()
        run_series = RunSeries(self._run_series.sites, 4, playback.cursor, playback.end_ns)
        run_series.holes.append((self._start_ns, playback.end_ns))
        run_series.keep(ledgers := [places[pool.number].ledger for pool in pools])
        run_series.settle(ledgers)
        parts = {
            f"pool_{self._slots[p.number]}": pool_part(p, run_series, [], self._start_ns, site_of)
            for p in pools
        }
        for pool in pools:
            self._renew("now", LINES, self._moments.latest, places[pool.number], True)
            self._renew("map", BLOCKS, self._moments.address_map, places[pool.number], True)
        run = run_part(reading, f"{self.run.label}, reading its events…", (), self._slots)
        return self.parts | parts | {"run": run, "heads": heads_part(reading, site_of)}

    def _findings(self, reading: Reading, thoroughly: bool) -> Part | None:
        state, budget = (_state(reading), reading.gpus), self._budgets[FINDINGS]
        failures = sum(pool.counters.failures for pool in reading.pools)
        is_urgent = thoroughly or (failures > 0 and not self._drawn.get("failures"))
        if not is_urgent and (self._drawn.get("findings") == state or not budget.allows()):
            return None
        self._drawn |= {"findings": state, "failures": failures}
        with budget.spending():
            run = self.run
            found = (
                summary_of(run).findings
                if is_urgent
                else diagnose(run.peek(*FINDINGS_PARTS), run.stack, Advisor(run.freeze))
            )
            failed: dict[object, int] = {
                (facts.name, facts.device, run.stack(context["stack"]).site.label): context["stack"]
                for facts, ledger in run.places()
                for context in ledger.contexts
            }
            return findings_part(found, failed)

    def _follow_cell_numbers(self, thoroughly: bool) -> None:
        """A cell that runs again goes by the number now beside it."""
        has_news = self._is_new("cell", [*self.run.cells()][-1:]) or thoroughly
        if has_news and (renamed := self._moments.renumber_cells()):
            self._run_series.sites.rename(renamed)
            named = ("pool", "now_", "map_")
            self._drawn = {k: v for k, v in self._drawn.items() if not k.startswith(named)}

    def _update(self, reading: Reading, label: str | None, thoroughly: bool) -> None:
        self._frames += 1
        pools = self._seat(reading.pools)
        places = self._places()
        pools = [pool for pool in pools if pool.number in places]
        self._slots = {pool.number: self._slots[pool.number] for pool in pools}
        self._catch_up([places[pool.number] for pool in pools], reading, label)
        self._put("heads", heads_part(reading, self._moments.site_of))
        for pool in pools:
            slot, site_series = self._slots[pool.number], self._run_series.by_pool[pool.number]
            state = (pool.number, pool.name, pool.counters, pool.size_classes, len(site_series))
            if self._is_new(f"pool_{slot}", (state, pool.notes, label)):
                colours = self._colours.get(pool.number, [-1])
                if thoroughly or -1 in colours or self._frames % FRAMES_FOR_COLOURS == 0:
                    before = self._colours.get(pool.number) or self._liked_colours(pool)
                    colours = recolour(before, site_series, self._colours.values())
                    self._colours[pool.number] = colours
                site_of = self._moments.site_of
                part = pool_part(pool, self._run_series, colours, self._start_ns, site_of)
                self.parts[f"pool_{slot}"] = part | {"stackings": self._stackings.part(pool.number)}
        for pool in sorted(pools, key=lambda pool: self._age(f"now_{self._slots[pool.number]}")):
            self._renew("now", LINES, self._moments.latest, places[pool.number], thoroughly)
        for pool in sorted(pools, key=lambda pool: self._age(f"map_{self._slots[pool.number]}")):
            self._renew("map", BLOCKS, self._moments.address_map, places[pool.number], thoroughly)
        run = run_part(reading, label, self.run.cells(), self._slots)
        # The time axis ends at the last change, so the clock alone is no news.
        if self._is_new("run", (run | {"time": 0, "clock": 0}, _state(reading))):
            self.parts["run"] = run
        if label is not None:
            self._put("moments", {str(p.number): self._opening(p.number) for p in pools})

    def _age(self, name: str) -> float:
        return float(self.parts.get(name, {}).get("time", -1))

    def _liked_colours(self, pool: PoolReading) -> list[int]:
        sites = self._liked.get((pool.name, pool.device)) or self._liked.get(pool.name, [])
        return [self._run_series.sites.find(site and site["key"]) for site in sites]

    def _renew(
        self,
        kind: str,
        use: tuple[float, float],
        make: Callable[[Place], Part],
        place: Place,
        thoroughly: bool,
    ) -> None:
        name, budget = f"{kind}_{self._slots[place.ledger.number]}", self._budgets[use]
        state = (place.ledger.number, place.ledger.counters)
        is_anothers = self.parts.get(name, {}).get("pool") != place.ledger.number
        if self._drawn.get(name) != state:
            if thoroughly or is_anothers or budget.allows():
                with budget.spending():
                    self.parts[name] = make(place) | {"pool": place.ledger.number}
                self._drawn[name] = state
            else:
                self.is_behind = True

    def _is_new(self, name: str, state: object) -> bool:
        is_new, self._drawn[name] = self._drawn.get(name) != state, state
        return is_new

    def _put(self, name: str, part: Part) -> None:
        if self.parts.get(name) != part:
            self.parts[name] = part

    def _seat(self, pools: Sequence[PoolReading]) -> list[PoolReading]:
        """The largest pools, each in the slot that it had."""
        pools = [p for p in pools if (p.number in self._only if self._only else is_shown(p))]
        shown = sorted(pools, key=lambda pool: -pool.counters.peak_reserved_bytes)[:MAX_POOLS]
        kept = {p.number: self._slots[p.number] for p in shown if p.number in self._slots}
        free = iter(slot for slot in range(MAX_POOLS) if slot not in kept.values())
        self._slots = {p.number: kept[p.number] if p.number in kept else next(free) for p in shown}
        self._colours = {n: colours for n, colours in self._colours.items() if n in self._slots}
        self._stackings.keep_only(self._slots)
        return shown

    def _places(self) -> dict[int, Place]:
        return {place.ledger.number: place for place in self.run.places()}

    def _catch_up(self, places: Sequence[Place], reading: Reading, label: str | None) -> None:
        all_series = [self._run_series, *self._stackings.series.values()]
        if label is not None:
            self.recall.read_to_the_end(places, all_series)
            return
        for series in all_series:
            series.follow(self.run.history(), [place.ledger for place in places], reading.time_ns)

    def _opening(self, number: int) -> Part:
        """A finished run is first shown at the failure that ended it, or else at its peak."""
        pool = self.parts[f"pool_{self._slots[number]}"]
        fatal = {"kind": "out of memory", "pool": pool["name"], "device": pool["device"]}
        has_failed = any(f.items() >= fatal.items() for f in self.parts["findings"]["findings"])
        when = pool["jumps"][-1 if has_failed else 0]
        if not (pool["has_blocks"] and pool["has_history"]):
            return {"opens_at": None, "stored": []}
        return {"opens_at": when, "stored": [self.moment(number, when)]}

    def moment(self, number: int, when: Part) -> Part:
        return self._kept.get((number, when["cursor"])) or self.recall.moment(number, when)

    def all_parts(self) -> dict[str, Part]:
        """Of one frame."""
        with self._lock:
            return self.parts.copy()

    def pools(self) -> list[Part]:
        """Those at work first, by their peaks."""
        parts = self.all_parts()
        pools = [parts[f"pool_{slot}"] for slot in parts["run"]["slots"]]
        return sorted(
            pools,
            key=lambda p: (
                not (p["allocations"] or p["failures"]),
                -(p["peak_in_use"] or p["peak_reserved"] or 0),
            ),
        )

    def first_moment(self, pool: Part) -> tuple[Part, str]:
        """The one that the dashboard opens at, and words for it."""
        opening = self.parts.get("moments", {}).get(str(pool["id"]), {})
        if opening.get("opens_at"):
            return opening["stored"][0], f"at the {opening['opens_at']['kind']}"
        return self.latest(pool), "at the end" if self.is_final else "now"

    def latest(self, pool: Part) -> Part:
        slot = self._slots[pool["id"]]
        return self.parts[f"now_{slot}"] | {"layout": self.parts[f"map_{slot}"]}

    def moment_at(self, pool: Part, at: object) -> tuple[Part, str]:
        """Of a dashboard that is final. Also gives words for it."""
        if at == "failure" and len(pool["jumps"]) < 2:
            raise ValueError(f"No failure of {pool['name']} on {pool['device']} is kept.")
        if at not in ("peak", "failure", "end"):
            time_ns, words = time_of(at, self.run.peek(), '"peak", "failure", "end"')
            cursor = self.recall.cursor_at(pool["id"], time_ns)
            when = {"cursor": cursor, "time": seconds(time_ns, self._start_ns)}
            return self.moment(pool["id"], when), words
        if at == "end" or not (pool["has_blocks"] and pool["has_history"]):
            return self.latest(pool), "at the end"
        return self.moment(pool["id"], pool["jumps"][-(at == "failure")]), f"at the {at}"

    def zoomed(
        self,
        number: int,
        first: int | None,
        last: int | None,
        start: float,
        *,
        by: Grouping | None = None,
    ) -> Part:
        """Finer columns, from a cursor and its time to another. None is as far as there is."""
        first_ns = self._start_ns + int(start * 1e9)
        like = self._stackings.series[by] if by else self._run_series
        site_series = self.recall.in_detail(number, first, last, first_ns, like)
        if site_series is None:
            return {}
        with self._lock:
            pool, slots = self.parts[f"pool_{self._slots[number]}"], self._colours[number]
            if by:
                pool, slots = pool["stackings"][by], self._stackings.slots(by, number)
            columns = columns_of(site_series, slots, self._start_ns)
            return {"columns": columns, "sites": pool["sites"]}

    def has_pool(self, number: int) -> bool:
        return number in self._slots


def _state(reading: Reading) -> object:
    """It changes with each event."""
    return [pool.counters for pool in reading.pools], reading.traffic, reading.marks[-1:]
