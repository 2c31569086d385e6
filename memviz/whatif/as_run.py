"""A replay as a run of its own, with the recorded times, lines and marks."""

import dataclasses
import json

from memviz.ledger.ledger_set import Names, Place
from memviz.ledger.playback import Playback
from memviz.model.readings import RESERVED, PoolFacts, Remarks
from memviz.whatif.devices import LedgerDevice
from memviz.whatif.models import Model
from memviz.whatif.replay import Replay
from memviz.whatif.room import PoolCapacity
from memviz.whatif.workload import PoolWorkload

EVENTS_FOR_A_STEP = 4


def as_playback(workload: PoolWorkload, model: Model, room: PoolCapacity) -> Playback:
    requests, source = workload.requests, workload.playback
    device = workload.device(LedgerDevice, model, room)
    replay = Replay(
        requests, workload.recorded, model, device, warm=workload.is_warm(model), blocks=True
    )
    ledger, facts = replay.pool._shards[0].ledger, _facts(workload, model, room, replay)
    marks = [mark for mark in workload.case.reading.marks if mark.time_ns >= requests.start_ns]
    numbers = {name: n for n, name in enumerate(dict.fromkeys(mark.name for mark in marks), 1)}
    names = Names(
        stack=source.names.stack,
        pools={ledger.number: (facts.name, facts.device)},
        buffers={},
        marks={number: name for name, number in numbers.items()},
    )
    playback = Playback(names, requests.start_ns)
    playback.history, playback.places = device.history, [Place(facts, ledger)]
    playback.origin = dict(source.origin)
    playback.remarks = Remarks(
        notes=(
            f"This is a simulation, not a measurement: {model.spec}, given the requests that "
            f"{workload.case.place} got.",
        ),
        timed=source.remarks.timed,
        ends_at_exit=source.remarks.ends_at_exit,
    )

    has_started = replay.start()
    playback.begin_events(EVENTS_FOR_A_STEP * (len(requests.steps) + len(requests.blocks) + 1024))
    got_to_the_end = replay.finish(has_started).got_to_the_end
    playback.end_ns = source.end_ns if got_to_the_end else ledger.counters["changed_ns"]
    for time_ns, name in marks:
        if time_ns <= playback.end_ns:
            playback.history.mark(time_ns, numbers[name], 0)
            playback.replay_mark(time_ns, numbers[name], 0)
    playback.end_events()
    return playback


def _facts(workload: PoolWorkload, model: Model, room: PoolCapacity, replay: Replay) -> PoolFacts:
    pool = replay.pool._pool
    facts = PoolFacts(
        name=model.family or pool.wanted_name,
        device=workload.pool.device,
        detail=pool.detail,
        estimates=(*RESERVED, "in_use_bytes", "peak_in_use_bytes"),
        settings=replay.pool._settings_as_json(),
        capacity_bytes=room.capacity_bytes,
    )
    if model.pytorch is not None:
        return dataclasses.replace(facts, settings=json.dumps(model.pytorch.as_in_a_snapshot()))
    return facts
