"""The latest figures of a live recording that no event gives: its GPUs'.

Versions 2 and 3 also have the counters of any pool whose events were behind when it was killed.
"""

import operator
from typing import Any

from memviz.capture.window import Window
from memviz.ledger._native import PoolLedger, lose, tally
from memviz.ledger.ledger_set import Place, read_pools
from memviz.ledger.playback import Playback, batches_of, gpus_from
from memviz.model.events import COUNTED, Tally
from memviz.model.readings import PEAKS
from memviz.model.units import format_duration, whole_number

_KEPT = ("changed_ns", "requested_bytes", "in_use_bytes", "reserved_bytes", *PEAKS, *COUNTED)
_PEAK_TALLIES = (Tally.PEAK_REQUESTED, Tally.PEAK_IN_USE, Tally.PEAK_RESERVED)


def latest_polls(window: Window) -> dict[str, Any]:
    return {"gpus": [gpu._asdict() for gpu in window.gpus]}


def apply_polls(playback: Playback, polls: dict[str, Any]) -> None:
    """They become events, after all that the file has."""
    playback.gpus = gpus_from(polls["gpus"])
    by_number = {operator.index(pool["number"]): pool for pool in polls.get("pools", ())}
    for place in playback.places:
        if (pool := by_number.get(place.ledger.number)) is not None:
            counters = {name: whole_number(name, pool[name], 0, 2**62) for name in _KEPT}
            if counters["changed_ns"] > place.ledger.counters["changed_ns"]:
                _catch_up(playback, place, counters)


def _catch_up(playback: Playback, place: Place, counters: dict[str, int]) -> None:
    ledger, history, now = place.ledger, playback.history, counters["changed_ns"]
    behind = format_duration(now - ledger.counters["changed_ns"])
    blocks = read_pools([place], ["layout"])[0].blocks
    history.resize(len(blocks) + len(Tally) + 2)
    cursor = history.cursor
    ledger.forget(now)
    held = ledger.counters["in_use_bytes"] - ledger.counters["unattributed_bytes"]
    for block in sorted(blocks, key=operator.attrgetter("time_ns"), reverse=True):
        if held > counters["in_use_bytes"]:
            lose(ledger, now, block.address)
            held -= block.size_bytes * (not block.pending)
    _take(ledger, now, counters)

    for piece in batches_of(history, cursor):
        playback.pieces.append(piece._replace(first=playback.cursor))
        playback.cursor += piece.events
    history.resize(0)
    playback.end_ns = max(playback.end_ns, now)
    note = (
        f"its last {behind} are known only by its counters, so its sites are an estimate: the "
        "oldest blocks from before then, as many as fit in what is in use"
    )
    playback.amend(ledger, notes=(*place.facts.notes, note))


def _take(ledger: PoolLedger, now: int, counters: dict[str, int]) -> None:
    ledger.sample(now, counters["in_use_bytes"], counters["reserved_bytes"])
    tally(ledger, now, Tally.REQUESTED, counters["requested_bytes"])
    known = ledger.counters
    for peak, what in zip(PEAKS, _PEAK_TALLIES, strict=True):
        if counters[peak] > known[peak]:
            tally(ledger, now, what, counters[peak])
    for name, what in COUNTED.items():
        if counters[name] > known[name]:
            tally(ledger, now, what, counters[name] - known[name])
