"""Diagnoses. Each rule reads what the ledgers hold, so none depends on the history's length."""

from collections.abc import Callable

from memviz.analysis.findings import caches, failures, leaks, surroundings
from memviz.analysis.findings.finding import Case, Finding, Predict
from memviz.core.readings import Reading
from memviz.core.sites import Stack

_OF_A_POOL = (
    leaks.find,
    caches.bucket_growth,
    caches.flush_thrash,
    caches.rounding_waste,
    surroundings.plan_cache,
)


def diagnose(reading: Reading, stack_of: Callable[[int], Stack], predict: Predict) -> list[Finding]:
    """By the bytes at stake. The reading must have its stacks, buffers and evidence."""
    found = [*surroundings.outside(reading), *surroundings.ping_pong(reading, stack_of)]
    for pool in reading.pools:
        if pool.evidence is not None:
            found += _of_pool(Case(pool, pool.evidence, reading, stack_of, predict))
    return sorted(found, key=lambda finding: -finding.bytes)


def _of_pool(case: Case) -> list[Finding]:
    found = [*failures.find(case), *caches.stream_caches(case)]
    # These would tell of the same bytes again.
    if not any(f.kind in ("out_of_memory", "stream_caches") for f in found):
        found += caches.fragmentation(case)
    return found + [finding for rule in _OF_A_POOL for finding in rule(case)]
