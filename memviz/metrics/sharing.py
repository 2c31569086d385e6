"""One port for all the processes on a machine that ask for it.

They meet at an abstract Unix socket. Like the port, that belongs to the network namespace and goes
with its process, so the containers of a pod find each other and nothing stale is left. Whoever has
that name is the holder: it has the port, and answers for all. The others are members, and one of
them takes over when the holder goes. Only processes of one user share, and only on Linux.
"""

import functools
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from memviz.capture.background import Repeater
from memviz.capture.locks import fork_safe_lock
from memviz.capture.sockets import is_of_this_user
from memviz.metrics.families import Family, family, with_labels
from memviz.metrics.feed import Feed
from memviz.metrics.server import TICK_SECONDS, Listener, MetricsServer, not_inherited

MOST_RANKS = 64
# A holder waits this long for its members, and twice as long for the other ranks' holders.
ANSWER_SECONDS = 2.0

_READ = b"read"


class SharedPort:
    """Rank `offset` of a machine serves on `base + offset`.

    `on_open()` is called when this process gets the port, and `on_refusal(error)` when it first
    can't. It then tries again for as long as it runs.
    """

    def __init__(
        self,
        feed: Feed,
        base: int,
        offset: int,
        host: str,
        on_open: Callable[[], None],
        on_refusal: Callable[[OSError], None],
    ) -> None:
        self._feed, self._base, self._offset = feed, base, offset
        self._on_open, self._on_refusal, self._was_refused = on_open, on_refusal, False
        routes = {"/metrics": self._of_this_port, "/metrics/all": self._of_all_ranks}
        self.server = MetricsServer(routes, base and base + offset, host)
        self._can_share = sys.platform == "linux" and base != 0
        self._lock, self._closed = fork_safe_lock(), False
        self._hub: Listener | None = None
        self._own: Listener | None = None
        self._own_name = f"\0memviz/{os.urandom(12).hex()}"
        self._to_holder: socket.socket | None = None
        self._members: dict[str, socket.socket] = {}
        self._repeater = Repeater(TICK_SECONDS, self._settle, "sharing its metrics port")

    @property
    def is_member(self) -> bool:
        return self._to_holder is not None

    def start(self) -> None:
        self._settle()
        if not self.server._is_open:
            self._repeater.start()

    def close(self, first: Callable[[], None]) -> None:
        """`first()` is called while no other process can have taken over."""
        with self._lock:
            first()
            self._closed = True
            self._repeater.stop()
            self.server._close()  # first, so that the port is free for the next holder
            for end in (self._hub, self._own, self._to_holder, *self._members.copy().values()):
                if end is not None:
                    end.close()

    def _name(self, offset: int) -> str:
        """With the host in it, or a process that asked for loopback could be served to all."""
        return f"\0memviz/{os.geteuid()}/{self.server.host[:64]}/{self._base}+{offset}"

    def _settle(self) -> None:
        with self._lock:
            if self._closed or (self._can_share and self._hub is None and self._follows()):
                return
            try:
                self.server._open()
            except OSError as error:
                if not self._was_refused:
                    self._was_refused = True
                    self._on_refusal(error)
                return
            self._repeater.stop()
            self._on_open()

    def _follows(self) -> bool:
        """Whether another process is the holder. If there is none, this one becomes it."""
        if self._to_holder is not None:
            if _is_alive(self._to_holder):
                return True
            self._to_holder.close()
            self._to_holder = None
        with suppress(OSError):
            self._hub = Listener(_listening(self._name(self._offset)), self._answer_at_hub)
            return False
        # An empty label keeps Prometheus from filling in the holder's, which its target has.
        self._feed.is_among_others, self._feed.blank_labels = True, ("job_id", "rank")
        try:
            self._own = self._own or Listener(_listening(self._own_name), self._answer_holder)
            self._to_holder = _call(self._name(self._offset), self._own_name.encode())
        except (ConnectionError, BlockingIOError):  # it has just gone, or is busy
            pass
        except OSError:  # the name is another user's, or there are no such sockets here
            self._can_share = False
        return self._can_share

    def _answer_at_hub(self, connection: socket.socket) -> None:
        if is_of_this_user(connection):
            message = connection.recv(256)
            if message == _READ:
                connection.sendall(json.dumps(self._of_this_port()).encode())
            elif message:
                self._join(message.decode(), not_inherited(connection.dup()))

    def _join(self, name: str, connection: socket.socket) -> None:
        """The connection stays open, so that each side sees it close when the other ends."""
        self._forget_the_gone()
        self._members[name] = connection

    def _forget_the_gone(self) -> None:
        for name, connection in self._members.copy().items():
            if not _is_alive(connection):
                self._members.pop(name, None)
                connection.close()

    def _answer_holder(self, connection: socket.socket) -> None:
        if is_of_this_user(connection) and connection.recv(256) == _READ:
            connection.sendall(json.dumps(self._feed.page()).encode())

    def _of_this_port(self) -> list[Family]:
        self._forget_the_gone()
        families, silent = _gather(self._members.copy(), ANSWER_SECONDS, self._feed.page)
        count = family(
            "memviz_unanswered_processes",
            "Processes that share this one's port, and did not answer in time.",
            [((), silent)],
        )
        return families + with_labels([count], self._feed.labels)

    def _of_all_ranks(self) -> list[Family]:
        offsets = range(MOST_RANKS if self._can_share else 0)
        names = [self._name(offset) for offset in offsets if offset != self._offset]
        return _gather(names, 2 * ANSWER_SECONDS, self._of_this_port)[0]


def _gather(
    names: Iterable[str], seconds: float, own: Callable[[], list[Family]]
) -> tuple[list[Family], int]:
    """Returns our families and the named processes', and how many of those did not answer."""
    deadline, connections, silent = time.monotonic() + seconds, [], 0
    with ExitStack() as closing:
        for name in names:
            try:
                connections.append(closing.enter_context(_call(name, _READ)))
            except OSError as error:
                silent += not isinstance(error, ConnectionError)
        families = own()
        for connection in connections:
            try:
                receive = functools.partial(_receive, connection, deadline)
                families += map(Family._make, json.loads(b"".join(iter(receive, b""))))
            except (OSError, ValueError):
                silent += 1
    return families, silent


def _receive(connection: socket.socket, deadline: float) -> bytes:
    # One that has answered is still read after another has used up the time.
    connection.settimeout(max(deadline - time.monotonic(), 0.02))
    return connection.recv(2**20)


def _listening(name: str) -> socket.socket:
    with ExitStack() as closing:
        listening = closing.enter_context(not_inherited(socket.socket(socket.AF_UNIX)))
        listening.bind(name)
        listening.listen()
        closing.pop_all()
    return listening


def _call(name: str, message: bytes) -> socket.socket:
    """Connects and sends without blocking."""
    with ExitStack() as closing:
        connection = closing.enter_context(not_inherited(socket.socket(socket.AF_UNIX)))
        connection.setblocking(False)
        connection.connect(name)
        if not is_of_this_user(connection):
            raise PermissionError
        connection.send(message, socket.MSG_NOSIGNAL)
        closing.pop_all()
    return connection


def _is_alive(connection: socket.socket) -> bool:
    try:
        connection.setblocking(False)
        return bool(connection.recv(1))
    except BlockingIOError:
        return True
    except OSError:
        return False
