"""Looks for the variables behind a job's failure or leak, while the job still has them.

It leaves out the keys of dicts, which may be secrets.
"""

import functools
import threading
import time
from collections.abc import Callable

from memviz.api.live_data import LiveData
from memviz.capture._native import call_on_main_thread
from memviz.capture.sites import site_of
from memviz.findings import leaking_sites
from memviz.holders.keepers import find_keepers
from memviz.libraries.pytorch._native import Uncompiled
from memviz.model.keepers import MOST_KEEPERS

SECONDS = 0.5
MOST_AT_FAILURES = MOST_FOR_LEAKS = 3
# Leaks are first looked for at this age, and then each time that the run's age doubles.
FIRST_LOOK_SECONDS = 0.5


class JobKeepers:
    """A leak in `main()` is gone once that has returned, so it can't all be left to the end. The
    main thread searches, since a search from another would keep the job's temporaries alive."""

    def __init__(self, data: LiveData, on_news: Callable[[], None]) -> None:
        self._data, self._on_news = data, on_news
        self._failed_stacks: set[int] = set()
        self._leaks: set[str] = set()
        self._leak_searches, self._last_in_use, self._is_over = 0, 0, False
        self._began, self._next_look = time.monotonic(), FIRST_LOOK_SECONDS

    def on_failure(self, stack: int) -> None:
        if stack not in self._failed_stacks and len(self._failed_stacks) < MOST_AT_FAILURES:
            self._failed_stacks.add(stack)
            self._search_soon("at the failure")

    def look_for_leaks(self) -> None:
        age = time.monotonic() - self._began
        if age < self._next_look or self._leak_searches >= MOST_FOR_LEAKS:
            return
        in_use = sum(pool.counters.in_use_bytes for pool in self._data.peek().pools)
        if not in_use:  # the job is still importing
            self._began = time.monotonic()
            return
        has_grown, self._last_in_use, self._next_look = in_use > self._last_in_use, in_use, 2 * age
        if has_grown and (new := leaking_sites(self._data) - self._leaks):
            self._leaks |= new
            self._leak_searches += 1
            self._search_soon("when the leak was first seen")

    def finish(self, *, has_failed: bool) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and (has_failed or leaking_sites(self._data)):
            self._search("at the end", keeps_earlier=has_failed)
        self._is_over = True

    def _search_soon(self, when: str) -> None:
        search = Uncompiled(functools.partial(self._search, when))  # it may land in compiled code
        if threading.get_ident() == threading.main_thread().ident:
            search()
        else:
            call_on_main_thread(search)

    def _search(self, when: str, *, keeps_earlier: bool = False) -> None:
        if self._is_over:
            return
        window = self._data.window
        found = find_keepers(window.places(), site_of, SECONDS, when, is_asked_for=False)
        first, rest = found, list(window.remarks.keepers)
        if keeps_earlier:
            first, rest = rest, first
        told = {keeper[:2] for keeper in first}
        keepers = (*first, *(keeper for keeper in rest if keeper[:2] not in told))
        self._data.remark(keepers=keepers[: 2 * MOST_KEEPERS])
        self._on_news()
