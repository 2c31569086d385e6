"""Keeps the site series of each pool up to date, from a file's events or from the recorder's."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

from memviz.history._native import MAX_SLOTS, SiteSeries, follow, oldest, read_events
from memviz.ledger._native import History, PoolLedger
from memviz.ledger.playback import Records
from memviz.model.events import RECORD
from memviz.model.sites import OTHER_SITES, UNATTRIBUTED_SITE, Site

MAX_HOLES = 32


class Sites:
    """Numbers sites for the series. Those past a bound are one."""

    def __init__(self, site_of: Callable[[int], Site]) -> None:
        self._site_of, self.by_slot = site_of, [UNATTRIBUTED_SITE, OTHER_SITES]
        self._slots, self._lock = {OTHER_SITES.label: 1}, threading.Lock()

    def find(self, label: str) -> int:
        """Its slot, or -1."""
        return self._slots.get(label, -1)

    def rename(self, sites: Mapping[str, Site]) -> None:
        """They are given by their old labels, and keep their slots."""
        with self._lock:
            slots = {
                self._slots.pop(old): site for old, site in sites.items() if old in self._slots
            }
            for slot, site in slots.items():
                self.by_slot[slot], self._slots[site.label] = site, slot

    def slot_of(self, stack: int) -> int:
        site = self._site_of(stack)
        with self._lock:
            if site.label not in self._slots and len(self.by_slot) < MAX_SLOTS:
                self._slots[site.label] = len(self.by_slot)
                self.by_slot.append(site)
            return self._slots.get(site.label, 1)


class RunSeries:
    """`holes` are the stretches of time whose events were not there to read. If it goes
    `by_label`, it leaves out the pools that have no labels."""

    def __init__(
        self, sites: Sites, columns: int, cursor: int, start_ns: int, *, by_label: bool = False
    ) -> None:
        self.sites, self._columns, self.by_label = sites, columns, by_label
        self.by_pool: dict[int, SiteSeries] = {}
        self.holes: list[tuple[int, int]] = []
        self.cursor, self._time_ns = cursor, start_ns
        self._unsettled: set[int] = set()

    def keep(self, ledgers: Sequence[PoolLedger]) -> None:
        """Starts one for each new pool, and drops the others'."""
        self.by_pool = {
            ledger.number: self.by_pool.get(ledger.number) or self._new(ledger)
            for ledger in ledgers
            if ledger.has_labels or not self.by_label
        }
        self._unsettled &= self.by_pool.keys()

    def _new(self, ledger: PoolLedger) -> SiteSeries:
        site_series = SiteSeries(ledger, self.sites.slot_of, self._columns, self.by_label)
        site_series.begin(self._time_ns, self.cursor)
        self._unsettled.add(ledger.number)
        return site_series

    def skip_to(self, cursor: int, time_ns: int) -> None:
        """Past events that are lost."""
        if len(self.holes) >= MAX_HOLES:
            self.holes[:2] = [(self.holes[0][0], self.holes[1][1])]
        self.holes.append((self._time_ns, time_ns))
        self.cursor, self._time_ns = cursor, time_ns
        for number, site_series in self.by_pool.items():
            if number in self._unsettled:
                site_series.drop_unsettled()
            site_series.begin(time_ns, cursor)
            self._unsettled.add(number)

    def follow(self, history: History, ledgers: Sequence[PoolLedger], now_ns: int) -> None:
        cursor_before = history.cursor
        self.keep(ledgers)
        if self.by_label and not self.by_pool:
            self.cursor, self._time_ns = cursor_before, now_ns
            return
        while True:
            unsettled = [ledger for ledger in ledgers if ledger.number in self._unsettled]
            cursor = follow(history, self.cursor, self.by_pool, unsettled, lambda: None)
            if cursor is not None:
                break
            # Some way in, or a busy thread could overwrite the oldest again before they are read.
            cursor, time_ns = oldest(history, history.cursor - history.capacity * 7 // 8)
            self.skip_to(cursor, time_ns or now_ns)
        self.cursor, self._time_ns = cursor, now_ns
        self._unsettled.clear()

    def read(self, records: Records, first: int) -> None:
        """Events that follow on from the cursor, or that start before it."""
        records = memoryview(records)[(self.cursor - first) * RECORD.size :]
        if self.by_pool:
            read_events(records, self.cursor, self.by_pool)
        self.cursor += len(records) // RECORD.size

    def settle(self, ledgers: Iterable[PoolLedger]) -> None:
        """They must hold the state at the cursor."""
        for ledger in ledgers:
            if ledger.number in self._unsettled:
                self.by_pool[ledger.number].settle(ledger)
        self._unsettled.clear()
