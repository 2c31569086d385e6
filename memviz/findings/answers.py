"""A run's summary and its what-if, each with the findings that it rests on."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from memviz.analysis.summary import Summary, summarize
from memviz.capture.heap import trim_heap
from memviz.findings import PARTS, diagnose
from memviz.findings.advisor import Advisor
from memviz.history.run_data import RunData
from memviz.ledger.playback import Playback

if TYPE_CHECKING:
    from memviz.whatif.models import Model
    from memviz.whatif.predict import Opener
    from memviz.whatif.result import Prediction

LONG_RUN_EVENTS = 250_000


def summary_of(run: RunData) -> Summary:
    def freeze() -> Playback:
        playback = run.freeze()
        _give_back_memory(run)  # or what the copy has freed would be added to a replay's own
        return playback

    reading, stack_of = run.read(*PARTS), functools.cache(run.stack)
    summary = summarize(reading, stack_of, diagnose(reading, stack_of, Advisor(freeze)))
    _give_back_memory(run)
    return summary


def _give_back_memory(run: RunData) -> None:
    if run.is_live and run.history().cursor - run.beginning()[1] > LONG_RUN_EVENTS:
        trim_heap()


def what_if(
    run: RunData,
    pool: str | None,
    device: str | None,
    opener: "Opener",
    models: Sequence["Model"] = (),
    capacity_bytes: int | None = None,
) -> "Prediction":
    """Replays a pool on the models. With none, it searches the settings and advises one."""
    from memviz.findings.advice import advise
    from memviz.whatif.predict import pick_pool, predict
    from memviz.whatif.room import PoolCapacity

    playback, was_given = run.freeze(), bool(capacity_bytes)
    advisor = Advisor(lambda: playback)
    workloads, others = pick_pool(playback, pool, device, advisor.workloads)
    settings = [
        (workload, PoolCapacity(capacity_bytes) if was_given else workload.room)
        for workload in workloads
    ]
    result = predict(settings, models, others, opener, was_given=was_given)
    if models:
        return result
    findings = diagnose(playback.read(*PARTS), playback.names.stack, advisor)
    advice, verdict = advise(settings, advisor, findings)
    return dataclasses.replace(result, advice=advice, verdict=verdict)
