"""Answers those who look into this process from outside, in the chunks of a recording.

A question is one line of JSON, with whether `events` are wanted. Its answer has what is new since
the last one: names, a checkpoint and events. It ends with an `END.` chunk.
"""

import json
import math
import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import suppress

from memviz.api.live_data import LiveData
from memviz.capture import sockets
from memviz.capture.background import Deadline, start_thread
from memviz.capture.command import this_command
from memviz.capture.processes import is_running
from memviz.formats.recording import chunks
from memviz.formats.recording.writer import Section, origin_chunk
from memviz.model.faults import report_fault

MOST_READERS = 16
TURN_SECONDS, STALLED_SECONDS = 0.25, 30


class _Socket(socket.socket):
    """A script may close every descriptor, and then open others under the same numbers. So this
    is used, and closed, only while its number is still its own."""

    def __init__(self, descriptor: int | None = None) -> None:
        super().__init__(socket.AF_UNIX, fileno=descriptor)
        self._inode = os.fstat(self.fileno()).st_ino

    def checked(self) -> "_Socket":
        with suppress(OSError):
            if os.fstat(self.fileno()).st_ino == self._inode:
                return self
        self.detach()
        raise ConnectionError

    def close(self) -> None:
        with suppress(OSError):
            socket.socket.close(self.checked())


class AttachServer:
    """Each reader has a thread, which holds no lock while it sends. Raises OSError if it can't
    listen."""

    def __init__(self, data: LiveData) -> None:
        sockets.make_folder()
        for pid in sockets.pids():
            with suppress(OSError):
                if (pid == os.getpid() or not is_running(pid)) and sockets.is_deaf(pid):
                    sockets.path_of(pid).unlink()
        self._data, self._path = data, sockets.path_of(os.getpid())
        self._readers: set[_Socket] = set()
        self._listener = _Socket()
        try:
            self._listener.bind(str(self._path))
            self._listener.listen(MOST_READERS)
            self._listener.setblocking(False)
        except OSError:
            self._listener.close()
            raise

    def admit(self) -> None:
        """Accepts the readers that are waiting, without blocking."""
        with suppress(OSError):
            while True:
                self._admit(_Socket(self._listener.checked().accept()[0].detach()))

    def _admit(self, reader: _Socket) -> None:
        if len(self._readers) >= MOST_READERS or not sockets.is_of_this_user(reader):
            reader.close()
            return
        reader.setblocking(False)
        self._readers.add(reader)
        deadline = Deadline()
        start_thread(lambda: self._serve(reader, deadline), deadline)

    def _serve(self, reader: _Socket, deadline: Deadline) -> None:
        answers = _Answers(self._data)
        try:
            while question := _when_ready(reader, select.POLLIN, deadline, math.inf).recv(256):
                for part in answers.next(with_events=bool(json.loads(question)["events"])):
                    rest = memoryview(part)
                    while rest:
                        _when_ready(reader, select.POLLOUT, deadline, STALLED_SECONDS)
                        rest = rest[reader.send(rest, getattr(socket, "MSG_NOSIGNAL", 0)) :]
        except (OSError, LookupError, TypeError, ValueError):
            pass  # it has gone, has stalled, or is not memviz
        except Exception as error:
            report_fault("answering a reader", error)
        finally:
            self._readers.discard(reader)
            reader.close()

    def close(self, *, inherited: bool = False) -> None:
        """A forked child closes its copies, so that readers see when the parent ends."""
        for each in (self._listener, *(self._readers.copy() if inherited else ())):
            each.close()
        with suppress(OSError):
            if not inherited:
                self._path.unlink()


def _when_ready(reader: _Socket, event: int, deadline: Deadline, seconds: float) -> _Socket:
    (poll := select.poll()).register(reader.checked(), event)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        deadline.set(TURN_SECONDS)
        is_ready = poll.poll(TURN_SECONDS * 1000)
        if reader.checked() and is_ready:
            return reader
    raise TimeoutError


class _Answers:
    def __init__(self, data: LiveData) -> None:
        self._data, self._section, self._cursor = data, Section(), 0
        self._revision: object = None

    def next(self, *, with_events: bool) -> Iterator[bytes]:
        """The END chunk carries the CPU time that the answer took, so a reader can pace itself."""
        began = time.thread_time_ns()
        if (revision := self._data.revision()) != self._revision:
            self._revision, playback = revision, self._data.freeze()
            yield origin_chunk(playback.origin | {"command": this_command()})
            yield self._section.checkpoint(playback.last_checkpoint(), playback.names)
            for piece in playback.pieces if with_events else ():
                if piece.first + piece.events > self._cursor:
                    yield self._section.events([piece.since(self._cursor)], playback.names)
            self._cursor = playback.cursor
        yield chunks.chunk(chunks.END, time.thread_time_ns() - began)
