"""Where a job that can't be scraped sends its metrics: a Pushgateway, or node_exporter's folder."""

import os
import platform
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from memviz.core.background import Repeater
from memviz.formats.files import written_whole
from memviz.metrics.families import Family, family, page_of, text_of
from memviz.metrics.feed import Feed, identity
from memviz.metrics.targets import file_stem, readable_by_all

PUSH_SECONDS = 5
# How long the end of a process may wait for its last push.
EXIT_SECONDS = 1.0
STALE_FILE_SECONDS = 600


class Outlet(Protocol):
    name: str

    def put(self, families: list[Family]) -> None: ...
    def remove(self) -> None: ...


class Gateway:
    """Each process is a group of its own."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.name = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._user, self._password = (p and unquote(p) for p in (parts.username, parts.password))
        self._labels = identity(among_others=True)

    def put(self, families: list[Family]) -> None:
        from prometheus_client import CollectorRegistry, push_to_gateway

        from memviz.metrics.collector import FamilyCollector

        registry = CollectorRegistry()
        registry.register(FamilyCollector(lambda: (families, self._labels)))
        push_to_gateway(self.name, "memviz", registry, **self._options())

    def remove(self) -> None:
        from prometheus_client import delete_from_gateway

        delete_from_gateway(self.name, "memviz", **self._options())

    def _options(self) -> dict[str, Any]:
        from prometheus_client.exposition import basic_auth_handler

        def handler(**request: Any) -> Callable[[], None]:
            return basic_auth_handler(**request, username=self._user, password=self._password)

        key = {
            name: value for name, value in self._labels if name in ("host", "pod", "rank", "pid")
        }
        return {"grouping_key": key, "timeout": PUSH_SECONDS, "handler": handler}


class Textfile:
    def __init__(self, folder: str) -> None:
        self.name, self._labels = folder, identity(among_others=True)
        self._path = Path(folder, f"{file_stem(platform.node(), os.getpid())}.prom")
        self._is_tidy = False

    def put(self, families: list[Family]) -> None:
        if not self._is_tidy:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._remove_stale_files()
            self._is_tidy = True
        with written_whole(self._path, overwrite=True) as file:
            file.write(text_of(page_of(families, self._labels)).encode())
            readable_by_all(file.name)

    def _remove_stale_files(self) -> None:
        """Those of processes that were killed."""
        for path in self._path.parent.glob("memviz-*-[0-9]*.prom"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > STALE_FILE_SECONDS:
                    path.unlink()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


class Publisher:
    """Keeps an outlet up to date from a thread of its own. `on_error` hears of each outage once."""

    def __init__(
        self, feed: Feed, outlet: Outlet, seconds: float, on_error: Callable[[Exception], None]
    ) -> None:
        self._feed, self._outlet, self._on_error = feed, outlet, on_error
        self._errors, self._is_failing, self._has_put = 0, False, False
        self._ending: Callable[[], None] | None = None
        self._ended = threading.Event()
        self._repeater = Repeater(seconds, self._turn, "publishing its metrics")
        self._repeater.start()

    def hurry(self) -> None:
        self._repeater.wake()

    def end(self, *, keep: bool) -> None:
        """Removes the metrics, or else brings them up to date for the last time."""
        self._ending = self._put if keep else self._remove
        self._repeater.wake()

    def wait(self, deadline: float) -> None:
        if not self._is_failing:
            self._ended.wait(max(deadline - time.monotonic(), 0))

    def _turn(self) -> None:
        ending = self._ending
        try:
            (ending or self._put)()
            self._is_failing = False
        except Exception as error:
            self._errors += 1
            if not self._is_failing:
                self._is_failing = True
                self._on_error(error)
        if ending is not None:
            self._repeater.stop()
            self._ended.set()

    def _put(self) -> None:
        own = [
            family(
                "memviz_published_timestamp_seconds",
                "When these values were written. They stay there if the process is killed.",
                [((), time.time())],
            ),
            family("memviz_publish_errors_total", "Writes that failed.", [((), self._errors)]),
        ]
        self._has_put = True
        self._outlet.put(self._feed.families() + own)

    def _remove(self) -> None:
        if self._has_put:
            self._outlet.remove()
