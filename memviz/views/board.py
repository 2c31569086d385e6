"""Works out all the parts of one run's dashboard, and answers its questions."""

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from memviz.analysis.findings.finding import stackless_is_backward
from memviz.core._history import History
from memviz.core._stacks import BACKWARD_SITE
from memviz.core.accounts import Place, read_pools
from memviz.core.budget import Budget
from memviz.core.readings import PoolReading, Reading
from memviz.core.sites import NO_SITE, Site, Stack
from memviz.formats.moments import time_of_seconds
from memviz.past._chronicle import Chronicle, read_events
from memviz.past.chronicles import Chronicles, Sites
from memviz.past.past import Past
from memviz.views.parts import Part
from memviz.views.parts.columns import columns_of
from memviz.views.parts.heads import heads_part
from memviz.views.parts.moment import Moments
from memviz.views.parts.pool import pool_part, recolour
from memviz.views.parts.run import findings_part, run_part

if TYPE_CHECKING:
    from memviz.recording import Run

MAX_POOLS = 16
LIVE_COLUMNS, FILE_COLUMNS = 384, 2048
MAX_ZOOMED_EVENTS = 1_500_000

PARTS = (
    *("run", "findings", "heads", "moments"),
    *(f"{name}_{slot}" for name in ("pool", "now") for slot in range(MAX_POOLS)),
)

# While a run is live: the share of the time that each may take, and the seconds that it can save.
BLOCKS, FINDINGS = (0.003, 0.1), (0.002, 0.1)


class Board:
    """`parts` holds the latest of each. A part that has not changed stays the very same object."""

    def __init__(self, run: "Run") -> None:
        self._run, self._lock = run, threading.RLock()
        self.parts: dict[str, Part] = {}
        self.is_final = self.is_behind = False
        start_ns, start_cursor = run._beginning()
        self._start_ns, self._moments = start_ns, Moments(_stacks_of(run), start_ns)
        columns = LIVE_COLUMNS if run._label is None else FILE_COLUMNS
        self._chronicles = Chronicles(Sites(self._moments.site_of), columns, start_cursor, start_ns)
        self._slots: dict[int, int] = {}
        self._colours: dict[int, list[int]] = {}
        self._drawn: dict[str, object] = {}
        self._past: Past | None = None
        self._budgets = {use: Budget(*use) for use in (BLOCKS, FINDINGS)}

    def update(self, *, thoroughly: bool = False) -> None:
        """Unless `thoroughly`, the costly parts wait for their turn, and it `is_behind`."""
        if self.is_final:
            return
        label = self._run._label  # first, so that a final label is never on figures that are not
        thoroughly = thoroughly or label is not None
        reading = self._run._glance("buckets", "timeline", "buffers")
        # With no lock held: a summary may wait for a watch that is stopping, and that for us.
        findings = self._findings(reading, thoroughly)
        with self._lock:
            if self.is_final:
                return
            self.is_behind = findings is None and self._drawn.get("findings") != _state(reading)
            if findings is not None:
                self._put("findings", findings)
            self._update(reading, label, thoroughly)
            self.is_final = label is not None

    def _findings(self, reading: Reading, thoroughly: bool) -> Part | None:
        state, budget = _state(reading), self._budgets[FINDINGS]
        failures = sum(pool.counters.failures for pool in reading.pools)
        is_urgent = thoroughly or (failures > 0 and not self._drawn.get("failures"))
        if not is_urgent and (self._drawn.get("findings") == state or not budget.allows()):
            return None
        self._drawn |= {"findings": state, "failures": failures}
        with budget.spending():
            return findings_part(self._run._findings(in_full=is_urgent))

    def _update(self, reading: Reading, label: str | None, thoroughly: bool) -> None:
        pools = self._seat(reading.pools)
        places = self._places()
        pools = [pool for pool in pools if pool.number in places]
        self._slots = {pool.number: self._slots[pool.number] for pool in pools}
        self._catch_up([places[pool.number] for pool in pools], reading, label)
        self._put("run", run_part(reading, label, self._run._cells(), self._slots))
        self._put("heads", heads_part(reading, self._moments.site_of))
        for pool in pools:
            slot, chronicle = self._slots[pool.number], self._chronicles.by_pool[pool.number]
            state = (pool.number, pool.name, pool.counters, pool.size_classes, len(chronicle))
            if self._is_new(f"pool_{slot}", (state, pool.notes, pool.sampled_since_ns, label)):
                colours = recolour(self._colours.get(pool.number, []), chronicle)
                self._colours[pool.number] = colours
                site_of = self._moments.site_of
                part = pool_part(pool, self._chronicles, colours, self._start_ns, site_of)
                self.parts[f"pool_{slot}"] = part
        for pool in sorted(pools, key=lambda pool: self._age(f"now_{self._slots[pool.number]}")):
            self._update_blocks(places[pool.number], thoroughly)
        if label is not None:
            self._put("moments", {str(p.number): self._opening(p.number) for p in pools})

    def _age(self, name: str) -> float:
        return float(self.parts.get(name, {}).get("time", -1))

    def _update_blocks(self, place: Place, thoroughly: bool) -> None:
        name, budget = f"now_{self._slots[place.ledger.number]}", self._budgets[BLOCKS]
        state = (place.ledger.number, place.ledger.counters)
        is_anothers = self.parts.get(name, {}).get("pool") != place.ledger.number
        if self._drawn.get(name) != state:
            if thoroughly or is_anothers or budget.allows():
                with budget.spending():
                    self.parts[name] = self._moments.latest(place) | {"pool": place.ledger.number}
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
        shown = sorted(pools, key=lambda pool: -pool.counters.peak_reserved_bytes)[:MAX_POOLS]
        kept = {p.number: self._slots[p.number] for p in shown if p.number in self._slots}
        free = iter(slot for slot in range(MAX_POOLS) if slot not in kept.values())
        self._slots = {p.number: kept[p.number] if p.number in kept else next(free) for p in shown}
        self._colours = {n: colours for n, colours in self._colours.items() if n in self._slots}
        return shown

    def _places(self) -> dict[int, Place]:
        return {place.ledger.number: place for place in self._run._places()}

    def _catch_up(self, places: Sequence[Place], reading: Reading, label: str | None) -> None:
        if label is None:
            history: History = self._run._history()
            self._chronicles.follow(history, [place.ledger for place in places], reading.time_ns)
        else:
            self._past = Past(self._run._freeze(), places, self._chronicles)

    def _opening(self, number: int) -> Part:
        """A finished run is first shown at the failure that ended it, or else at its peak."""
        pool = self.parts[f"pool_{self._slots[number]}"]
        fatal = {"kind": "out of memory", "pool": pool["name"], "device": pool["device"]}
        has_failed = any(f.items() >= fatal.items() for f in self.parts["findings"]["findings"])
        when = pool["jumps"][-1 if has_failed else 0]
        if not (pool["has_blocks"] and pool["has_history"]):
            return {"opens_at": None, "stored": []}
        return {"opens_at": when, "stored": [self.moment(number, when)]}

    @property
    def events_for_a_moment(self) -> int:
        """About how much work `moment` is."""
        playback = self._run._freeze()
        blocks = sum(place.ledger.counters["live_blocks"] for place in playback.places)
        return min(playback.cursor - playback.start_cursor, 250_000) + 3 * blocks + 1

    def _past_with(self, number: int, cursor: int) -> Past:
        past = self._past
        if past is None or not (past.has(number) and cursor <= past.playback.cursor):
            playback = self._run._freeze()
            places = [place for place in playback.places if place.ledger.number == number]
            past = Past(playback, places)
            self._past = self._past if self.is_final else past
        return past

    def moment(self, number: int, when: Part) -> Part:
        """`when` has a cursor, and may be of the kind "peak"."""
        cursor = when["cursor"]
        part = {"cursor": cursor, "pool": number, "time": when["time"]}
        past = self._past_with(number, cursor or 0)
        end = next((p for p in past.playback.places if p.ledger.number == number), None)
        then = None if cursor is None else past.place_at(number, cursor)
        if end is not None and then is not None:
            whole_run = read_pools([end], ("buckets",))[0]
            return part | self._moments.earlier(then, whole_run) | {"time": when["time"]}
        part["missing"] = (
            "The blocks of that moment are no longer kept. To keep more, raise history_events or "
            "--max-size."
        )
        return part | self._moments.peak(end) if end and when.get("kind") == "peak" else part

    def pools(self) -> list[Part]:
        """Those at work first, by their peaks."""
        pools = [self.parts[f"pool_{slot}"] for slot in self.parts["run"]["slots"]]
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
        return self.parts[
            f"now_{self._slots[pool['id']]}"
        ], "at the end" if self.is_final else "now"

    def moment_at(self, pool: Part, at: object) -> tuple[Part, str]:
        """Of a board that is final. Also gives words for it."""
        if at == "failure" and len(pool["jumps"]) < 2:
            raise ValueError(f"No failure of {pool['name']} on {pool['device']} is kept.")
        if at not in ("peak", "failure", "end"):
            time_ns = time_of_seconds(at, self._run._glance(), '"peak", "failure", "end"')
            cursor = self._past_with(pool["id"], 0).cursor_at(pool["id"], time_ns)
            return self.moment(pool["id"], {"cursor": cursor, "time": at}), f"at {at:g} s"
        if at == "end" or not (pool["has_blocks"] and pool["has_history"]):
            return self.parts[f"now_{self._slots[pool['id']]}"], "at the end"
        return self.moment(pool["id"], pool["jumps"][-(at == "failure")]), f"at the {at}"

    def zoomed(self, number: int, first: int | None, last: int | None) -> Part:
        """Finer columns, from one cursor to another. None is as far as there is."""
        past = self._past_with(number, 2**63 if last is None and not self.is_final else last or 0)
        first, last = max(first or 0, past.first), min(last or 2**63, past.playback.cursor)
        start = past.place_at(number, first) if 0 < last - first <= MAX_ZOOMED_EVENTS else None
        if start is None:
            return {}
        with self._lock:
            chronicle = Chronicle(start.ledger, self._chronicles.sites.slot_of, FILE_COLUMNS // 2)
            chronicle.begin(max(start.ledger.counters["changed_ns"], self._start_ns), first)
            chronicle.settle(start.ledger)
            for cursor, records in past.between(first, last):
                read_events(records, cursor, {number: chronicle})
            part = self.parts[f"pool_{self._slots[number]}"]
            columns = columns_of(chronicle, self._colours[number], self._start_ns)
            return {"columns": columns, "sites": part["sites"]}

    def what_if(self, number: int) -> Part:
        from memviz.views.parts.whatif import whatif_part

        facts = self._places()[number].facts
        try:
            return whatif_part(self._run.what_if(pool=facts.name, device=facts.device))
        except ValueError as error:
            return {"missing": str(error)}

    def answer(self, question: dict[str, Any]) -> Part:
        answers: dict[str, Callable[[int], Part]] = {
            "moment": lambda number: self.moment(number, question["when"]),
            "zoom": lambda number: self.zoomed(number, question["first"], question["last"]),
            "whatif": self.what_if,
        }
        if question["pool"] not in self._slots:
            return {"missing": "That pool is gone."}
        return answers[question["about"]](question["pool"])


def _stacks_of(run: "Run") -> Callable[[int], Stack]:
    """As findings do, it takes a snapshot's blocks with no stack to be the backward pass's."""
    pools = () if run._label is None else run._glance("stacks").pools
    if not pools or not all(pool.name == "pytorch" for pool in pools):
        return run._stack_of
    if not any(stackless_is_backward(pool, run._stack_of) for pool in pools):
        return run._stack_of

    def stack_of(number: int) -> Stack:
        stack = run._stack_of(number)
        return stack._replace(site=Site(BACKWARD_SITE[0])) if stack.site == NO_SITE else stack

    return stack_of


def _state(reading: Reading) -> object:
    """What findings depend on."""
    return [pool.counters for pool in reading.pools], reading.traffic, len(reading.marks)
