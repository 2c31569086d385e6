"""Follows each library while any watch wants it, and is the only caller of the libraries' polls."""

import os
import time
from collections.abc import Collection, Mapping
from typing import Protocol

from memviz.capture import notices
from memviz.capture._native import capture_stacks, tell_failures
from memviz.capture.background import Repeater
from memviz.capture.budget import Budget
from memviz.capture.source import ReadLevel, Source, SourceOptions
from memviz.model.faults import raise_if_from_a_signal, report_fault

SAMPLE_SECONDS = 0.1
SAMPLING_SHARE = 0.01


class Subscriber(Protocol):
    """Wants samples between its readings too."""

    @property
    def libraries(self) -> Collection[str]: ...
    @property
    def need(self) -> ReadLevel: ...


class Sampler:
    """One thread at a time may change what is wanted. Any may ask for a sample."""

    def __init__(self) -> None:
        self._wanted: dict[object, tuple[Mapping[str, Source], SourceOptions]] = {}
        self._followed: dict[str, tuple[Source, SourceOptions]] = {}
        self.forget_subscribers()

    def forget_subscribers(self) -> None:
        """Is for a forked child, which has no thread for them."""
        self._subscribers: dict[Subscriber, None] = {}
        self._thread: dict[None, Repeater] = {}
        self._budget, self.busy_seconds = Budget(SAMPLING_SHARE, 0.1), 0.0

    def follow(self, watch: object, sources: Mapping[str, Source], options: SourceOptions) -> None:
        """Adds what a watch wants, or changes it."""
        if not self._wanted:
            notices.clear()
        self._wanted[watch] = sources, options
        self._settle()

    def leave(self, watch: object) -> None:
        self._wanted.pop(watch, None)
        self._settle()

    def _settle(self) -> None:
        wanted = self._wanted.values()
        capture_stacks(not wanted or any(options.sites for _, options in wanted))
        sources = {name: source for each, _ in wanted for name, source in each.items()}
        for name in [name for name in self._followed if name not in sources]:
            try:
                self._followed.pop(name)[0].stop()
            except Exception as error:
                report_fault(f"restoring {name}", error)
        for name, source in sources.items():
            options = _merged([options for each, options in wanted if name in each])
            before, self._followed[name] = self._followed.get(name), (source, options)
            if before is None:
                source.start(options)
            elif before[1] != options:
                source.adjust(options)

    def sources(self) -> dict[str, Source]:
        """Gives those of the libraries that are being followed."""
        return {name: source for name, (source, _) in self._followed.copy().items()}

    def sample(self, libraries: Collection[str], need: ReadLevel) -> None:
        """Brings the ledgers up to date with the libraries' counters, on the caller's thread."""
        tell_failures()
        for name, source in self.sources().items():
            try:
                if name in libraries:
                    source.refresh(need)
            except Exception as error:
                raise_if_from_a_signal(error)
                notices.lacks(name, error, "its figures may be out of date")

    def subscribe(self, subscriber: Subscriber) -> None:
        """The sampler's thread runs while it has subscribers, within one share of the time."""
        self._subscribers[subscriber] = None
        thread = Repeater(SAMPLE_SECONDS, self._take_a_turn, "sampling the pools")
        if self._thread.setdefault(None, thread) is thread:
            thread.start()

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.pop(subscriber, None)
        if not self._subscribers and (thread := self._thread.pop(None, None)):
            thread.stop()

    def _take_a_turn(self) -> None:
        for subscriber in self._subscribers.copy() if self._budget.allows() else ():
            start = time.thread_time()
            self.sample(subscriber.libraries, subscriber.need)
            self._budget.spend(seconds := time.thread_time() - start)
            self.busy_seconds += seconds


def _merged(wanted: list[SourceOptions]) -> SourceOptions:
    return SourceOptions(
        sites=any(options.sites for options in wanted),
        cupy_pools=tuple(pool for options in wanted for pool in options.cupy_pools),
    )


SAMPLER = Sampler()
os.register_at_fork(after_in_child=SAMPLER.forget_subscribers)
