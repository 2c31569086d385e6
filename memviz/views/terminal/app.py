"""The screen of `memviz top`, and its keys."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Static

from memviz.model.tables import printable
from memviz.model.units import counted
from memviz.views.terminal.rows import Row
from memviz.views.terminal.screen import finding_lines, overview

ROUND_SECONDS = 1.0

Look = Callable[[], tuple[list[Row], list[str]]]
"""Gives the rows, and what there is to say beside them."""

_ORDERS: dict[str, Callable[[Row], Any]] = {
    "rank": lambda row: (row.rank is None, row.rank, len(row.source), row.source),
    "in use": lambda row: -(row.pool.in_use_bytes or 0),
    "peak": lambda row: -(row.pool.peak_in_use_bytes or 0),
}
_KEYS = "↑↓ choose   enter findings   s sort   p pause   h help   q quit"
_HELP = """\
↑ ↓  j k  PgUp PgDn  Home End    choose a pool, or scroll its findings
Enter, Esc                       show the chosen pool's findings in full, or go back
s, F6                            sort by rank, by bytes in use (also M), or by peak
p, Space                         pause
h, ?, F1                         this help
q, F10, Ctrl+C                   quit

A pool's room is its cap, or else its GPU. In its bar, █ is in use and ▒ is cached.
The share is of what it reserves. A pool with ! has a finding."""


class Top(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = "Screen { overflow: hidden } #body { height: 1fr }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(keys, action, priority=True)
        for keys, action in {
            "q,f10,ctrl+c": "quit",
            "up,k": "move(-1)",
            "down,j": "move(1)",
            "pageup": "move(-8)",
            "pagedown": "move(8)",
            "home": "move(-1000000)",
            "end": "move(1000000)",
            "enter": "page('findings')",
            "h,question_mark,f1": "page('help')",
            "escape": "page('')",
            "s,f6": "sort('')",
            "M": "sort('in use')",
            "p,space": "pause",
        }.items()
    ]

    @dataclass
    class Looked(Message):
        found: tuple[list[Row], list[str]]

    def __init__(self, look: Look) -> None:
        super().__init__()
        self._look, self._rows, self._notes = look, list[Row](), ["Looking…"]
        self._key: object = None
        self._order, self._page, self._when = "rank", "", ""
        self._scroll, self._is_paused = 0, False

    def compose(self) -> ComposeResult:
        yield from (Static(id="title"), Static(id="body"), Static(Text(_KEYS, "dim")))

    def on_mount(self) -> None:
        self._draw()
        threading.Thread(target=self._keep_looking, daemon=True).start()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def _keep_looking(self) -> None:
        """On a thread of its own, so that a job that does not answer holds up no key."""
        while self.is_running:
            try:
                found = self._look()
            except Exception as error:
                found = [], [f"memviz could not look: {error!r}"]
            self.post_message(self.Looked(found))
            time.sleep(ROUND_SECONDS)

    def on_top_looked(self, looked: Looked) -> None:
        if not self._is_paused:
            (self._rows, self._notes), self._when = looked.found, time.strftime("%H:%M:%S")
            self._draw()

    def _chosen(self) -> tuple[list[Row], Row | None]:
        rows = sorted(self._rows, key=_ORDERS[self._order])
        return rows, next((row for row in rows if row.key == self._key), next(iter(rows), None))

    def _draw(self) -> None:
        (rows, chosen), (width, height) = self._chosen(), self.size
        notes = [Text(printable(note)) for note in self._notes]
        if self._page == "help":
            lines = [Text(_HELP)]
        elif chosen is None:
            lines = notes
        elif self._page == "findings":
            lines = finding_lines(chosen, width, in_full=True)
            self._scroll = max(min(self._scroll, len(lines) - height + 2), 0)
            lines = lines[self._scroll :]
        else:
            lines = [*overview(rows, chosen, width, height - 2 - len(notes[:1])), *notes[:1]]
            for line in lines:
                line.truncate(width)
        facts = [counted(len(rows), "pool"), f"by {self._order}", self._when]
        title = Text("memviz top", "bold").append("   ".join(["", *facts]), "not bold")
        self.query_one("#title", Static).update(title.append("   paused" * self._is_paused))
        self.query_one("#body", Static).update(Text("\n").join(lines))

    def action_move(self, by: int) -> None:
        rows, chosen = self._chosen()
        if self._page == "findings":
            self._scroll += by
        elif chosen is not None:
            self._key = rows[min(max(rows.index(chosen) + by, 0), len(rows) - 1)].key
        self._draw()

    def action_page(self, page: str) -> None:
        self._page, self._scroll = page * (page != self._page), 0
        self._draw()

    def action_sort(self, order: str) -> None:
        orders = list(_ORDERS)
        self._order = order or orders[(orders.index(self._order) + 1) % len(orders)]
        self._draw()

    def action_pause(self) -> None:
        self._is_paused = not self._is_paused
        self._draw()
