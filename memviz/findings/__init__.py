"""Diagnoses. The rules read what the ledgers hold, so they work however short the history is. The
history refines the cause of a failure, and tries the settings that are advised."""

import functools
from collections.abc import Callable

from memviz.analysis.case import Case
from memviz.analysis.failures import fatal_failure, recovered_failures
from memviz.analysis.finding import Finding
from memviz.findings import caches, failures, fragmentation, leaks, ping_pong, surroundings
from memviz.findings.advisor import Advisor
from memviz.findings.causes import GrowthCause
from memviz.findings.growth import find_growth
from memviz.findings.verdict import Verdict, judge
from memviz.history.run_data import RunData
from memviz.model.readings import Part, Reading
from memviz.model.sites import Stack

PARTS: tuple[Part, ...] = ("stacks", "buffers", "timeline", "buckets", "evidence")


def diagnose(reading: Reading, stack_of: Callable[[int], Stack], advisor: Advisor) -> list[Finding]:
    """Out-of-memory errors first, and then by the bytes at stake. The reading must have `PARTS`."""
    stack_of = functools.cache(stack_of)
    cases = [
        Case(pool, pool.evidence, reading, stack_of) for pool in reading.pools if pool.evidence
    ]
    cases.sort(key=lambda case: -case.pool.counters.peak_reserved_bytes)
    verdicts = [(case, *judged(case, advisor)) for case in cases]
    # Failures go first, since they decide which setting, if any, the rest may advise.
    for case, verdict, _ in verdicts:
        if verdict is not None and verdict.cause == "full":
            advisor.rule_out_settings(case)
    found = [failures.explain(case, verdict, advisor) for case, verdict, _ in verdicts if verdict]
    for case, verdict, causes in verdicts:
        found += leaks.describe(case, causes, verdict.context if verdict else None)
        if contexts := recovered_failures(case):
            found.append(failures.recovered(case, contexts))
        found += _of_its_cache(case, advisor, causes, has_failed=verdict is not None)
    found += [*surroundings.outside(reading, cases, advisor), *ping_pong.find(reading, stack_of)]
    return sorted(found, key=lambda finding: (finding.kind != "out_of_memory", -finding.bytes))


def leaking_sites(run: RunData) -> set[str]:
    """A small part of the work of a diagnosis."""
    reading, stack_of = run.peek("stacks", "timeline", "evidence"), functools.cache(run.stack)
    cases = (
        Case(pool, pool.evidence, reading, stack_of) for pool in reading.pools if pool.evidence
    )
    causes = (leaks.leaks_among(case, find_growth(case, None), None) for case in cases)
    return {leak.label for found in causes for leak in found}


def judged(case: Case, advisor: Advisor) -> tuple[Verdict | None, list[GrowthCause]]:
    """Why it ran out of memory, if it did, and its leaks."""
    context = fatal_failure(case)
    seen = None if context is None or context.is_earlier else context
    growths = find_growth(case, seen)
    causes = leaks.leaks_among(case, growths, seen)
    if context is None:
        return None, causes
    if seen is None:
        return judge(case, context, (), (), lambda: None), causes
    return judge(case, context, growths, causes, lambda: advisor.need(case)), causes


def _of_its_cache(
    case: Case, advisor: Advisor, leaking: list[GrowthCause], *, has_failed: bool
) -> list[Finding]:
    """One cause is one finding. A failure, the streams' caches or a block that keeps being replaced
    would each explain fragmentation, and that would explain flushes."""
    if case.pool.traits.preallocation_fix:
        return []
    found = list(caches.stream_caches(case, advisor))
    if not has_failed:
        if not (found or any(leak.growths[0].is_by_replacement for leak in leaking)):
            found = list(fragmentation.find(case, advisor)) or list(
                caches.flush_thrash(case, advisor)
            )
        found += surroundings.plan_cache(case)
    return [*found, *caches.bucket_growth(case, advisor), *caches.rounding_waste(case)]
