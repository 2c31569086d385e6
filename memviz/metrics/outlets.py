"""Where a job that can't be scraped sends its metrics: a Pushgateway, or node_exporter's folder."""

import functools
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from memviz.capture import origin
from memviz.capture.background import Repeater
from memviz.metrics.client import prometheus_client
from memviz.metrics.families import Collector, Family, Labels, family, with_labels
from memviz.metrics.feed import Feed, identity
from memviz.metrics.files import file_stem, workers_mark, write_for_all

PUSH_SECONDS = 5
# How long the end of a process may wait for its last push.
EXIT_SECONDS = 1.0
STALE_FILE_SECONDS = 600


class Outlet(Protocol):
    name: str

    def put(self, families: list[Family]) -> None: ...
    def remove(self) -> None: ...


def _collector(families: list[Family], labels: Labels) -> Collector:
    return Collector(lambda: with_labels(families, labels))


class Gateway:
    """Each process is a group of its own."""

    def __init__(self, url: str, seconds: float | None = None) -> None:
        parts = urlsplit(url)
        self.name = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.labels = identity(among_others=True)
        handler = functools.partial(
            prometheus_client.exposition.basic_auth_handler,
            username=parts.username and unquote(parts.username),
            password=unquote(parts.password or ""),
        )
        self._options: dict[str, Any] = {
            "job": "memviz",
            "timeout": seconds or PUSH_SECONDS,
            "handler": handler,
        }

    def put(self, families: list[Family]) -> None:
        if (labels := identity(among_others=True)) != self.labels:  # it has become a rank
            self.remove()
            self.labels = labels
        collector = _collector(families, labels)
        prometheus_client.push_to_gateway(
            self.name, registry=collector, grouping_key=dict(labels), **self._options
        )

    def remove(self) -> None:
        prometheus_client.delete_from_gateway(
            self.name, grouping_key=dict(self.labels), **self._options
        )


class Textfile:
    def __init__(self, folder: str) -> None:
        self.name = folder
        numbers = filter(None, [origin.pid_namespace(), os.getpid()])
        self.path = Path(folder, f"{file_stem(*numbers)}.prom")
        self._is_tidy = False

    def put(self, families: list[Family]) -> None:
        if not self._is_tidy:
            self._remove_stale_files()
            self._is_tidy = True
        mark = "".join(f"# {name} {value}\n" for name, value in workers_mark().items())
        # Not by write_to_textfile, which would leave it unreadable under a job's umask.
        text = prometheus_client.generate_latest(
            _collector(families, identity(among_others=True))
        ).decode()
        write_for_all(self.path, mark + text)

    def _remove_stale_files(self) -> None:
        """Removes the files that killed processes have left."""
        for path in self.path.parent.glob("memviz-*-[0-9]*.prom"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > STALE_FILE_SECONDS:
                    path.unlink()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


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
                [((("worker", "true"),) * origin.is_of_multiprocessing(), time.time())],
            ),
            family("memviz_publish_errors_total", "Writes that failed.", [((), self._errors)]),
        ]
        self._has_put = True
        self._outlet.put(self._feed.families() + own)

    def _remove(self) -> None:
        if self._has_put:
            self._outlet.remove()
