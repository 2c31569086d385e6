"""Caches for each stream and each size, rounding, and flushes."""

from collections import Counter
from collections.abc import Iterator

from memviz.analysis.case import Case
from memviz.analysis.finding import Finding, at, listed
from memviz.findings.advisor import Advisor, usual_setting
from memviz.findings.fragmentation import for_varying_sizes
from memviz.model.events import SHARED_STREAM
from memviz.model.units import MiB, counted, format_bytes, format_duration

LEAST_UNUSED_BUCKETS = 12
LEAST_FLUSHES = 5
ALLOCATIONS_FOR_A_FLUSH = 5000


def stream_caches(case: Case, advisor: Advisor) -> Iterator[Finding]:
    counters = case.pool.counters
    streams = [pair for pair in case.evidence.now.streams if pair[1] and pair[0] != SHARED_STREAM]
    streams.sort(key=lambda pair: -pair[1])
    beside = sum(cached for _, cached in streams[1:])
    # Streams that are all busy at once need all their caches.
    spare = min(beside, counters.reserved_bytes - counters.peak_in_use_bytes)
    if spare >= max(case.slack_bytes, counters.reserved_bytes / 4):
        named = ((f"stream {s % 2**64:#x}" if s else "the default stream", n) for s, n in streams)
        sites = case.by_site((row.stack, row.allocated_bytes) for row in case.pool.stacks)
        each = format_bytes(beside // (len(streams) - 1))
        fix = advisor.fix(case, "peak", f"use fewer streams, since each one adds about {each}")
        yield case.finding(
            "stream_caches",
            sites[0][0] if sites else None,
            beside,
            f"The pool reserves {format_bytes(counters.reserved_bytes)} for at most "
            f"{format_bytes(counters.peak_in_use_bytes)} in use, because each of "
            f"{len(streams):,} streams has a cache of its own ({case.place}).",
            f"Cached: {listed(named, 8)}.",
            f"Fix: {fix.text}.",
            streams=len(streams),
            cached_bytes=beside + streams[0][1],
            predicted_saving_bytes=fix.saving_bytes,
        )


def bucket_growth(case: Case, advisor: Advisor) -> Iterator[Finding]:
    rows, counters = case.pool.keyed_buckets or (), case.pool.counters
    unused = [
        r for r in rows if r.misses >= max(r.hits + r.earlier_hits, 1) and not r.in_use_blocks
    ]
    count = sum(1 if row.size_bytes else row.misses for row in unused)
    if count < LEAST_UNUSED_BUCKETS:
        return
    blocks: Counter[int] = Counter()
    for row in rows:
        if row.size_bytes:
            size = max(1 << (row.size_bytes - 1).bit_length(), 4096)
            blocks[size] = max(blocks[size], row.in_use_blocks + row.cached_blocks, 1)
    rounded = max(sum(size * n for size, n in blocks.items()), counters.peak_in_use_bytes)
    saving = counters.peak_reserved_bytes - rounded
    if saving < max(case.slack_bytes // 4, counters.peak_reserved_bytes / 3):
        return
    sites = case.by_site((row.stack, row.allocated_bytes) for row in case.pool.stacks)
    idle = sum(row.cached_bytes for row in unused)
    untested = (
        f'make it with rounding="round", which by an estimate from its buckets would save about '
        f"{format_bytes(saving)}"
    )
    fix = advisor.fix(case, "peak", "keep to a few sizes", untested)
    yield case.finding(
        "bucket_growth",
        sites[0][0] if sites else None,
        fix.saving_bytes or saving,
        f"The pool caches {format_bytes(idle)} in {count:,} buckets that are hardly ever reused, "
        f"because requests{at(sites[0][0]) if sites else ''} keep changing size ({case.place}).",
        f"It reserved up to {format_bytes(counters.peak_reserved_bytes)}, for at most "
        f"{format_bytes(counters.peak_in_use_bytes)} in use.",
        f"Fix: {fix.text}.",
        unused_buckets=count,
        unused_bytes=idle,
        estimated_saving_bytes=saving,
        predicted_saving_bytes=fix.saving_bytes,
    )


def flush_thrash(case: Case, advisor: Advisor) -> Iterator[Finding]:
    c = case.pool.counters
    # Where a library counts its retries, that beats our guess at why it flushed.
    flushes = (c.retries if case.pool.polled else c.forced_flushes) - c.failures
    if flushes < max(LEAST_FLUSHES, c.allocations / ALLOCATIONS_FOR_A_FLUSH):
        return
    label, duration = case.label(c.forced_stack), case.reading.time_ns - case.reading.start_ns
    timed = case.reading.remarks.timed
    between, cost = c.allocations // flushes, None
    if c.forced_flushes:
        lost = f", which took at least {format_duration(c.forced_ns)}" * (timed and c.forced_ns > 0)
        cost = f"It gave back {format_bytes(c.forced_bytes)} and reserved it again{lost}."
    untested = "use an ArenaPool, whose blocks are shared between sizes"
    fix = advisor.fix(
        case,
        "flushes",
        for_varying_sizes(case, advisor),
        untested if case.pool.keyed_buckets is not None else usual_setting(case),
    )
    yield case.finding(
        "flush_thrash",
        label,
        c.forced_bytes // c.forced_flushes if c.forced_flushes else case.pool.cached_bytes,
        f"The pool flushed its cache {flushes:,} times{f' in {format_duration(duration)}' * timed}"
        f"{at(label)}, because it is nearly at its capacity ({case.place}).",
        f"That is once in {counted(max(between, 1), 'allocation')}.",
        cost,
        f"Fix: {fix.text}.",
        flushes=flushes,
        flushed_bytes=c.forced_bytes or None,
        lost_ns=c.forced_ns if timed and c.forced_ns else None,
    )


def rounding_waste(case: Case) -> Iterator[Finding]:
    pool, c = case.pool, case.pool.counters
    doubts = (*pool.unknown, *pool.estimates)
    if "peak_requested_bytes" in doubts or (c.most_unattributed_bytes and not pool.polled):
        return
    waste = c.peak_in_use_bytes - c.peak_requested_bytes
    # Rounding that earns a pool its hits is worth a little waste.
    least = 64 * MiB if c.hits > c.misses or case.is_pytorch else MiB // 2
    if waste < max(least, 0.4 * c.peak_in_use_bytes) or pool.lower_bounds:
        return
    holdings = case.evidence.now.holdings
    sites = case.by_site((row.stack, row.in_use_bytes - row.requested_bytes) for row in holdings)
    if sum(nbytes for _, nbytes in sites) < waste / 2:
        sites = case.by_site((row.stack, row.at_peak_bytes) for row in pool.stacks)
    fix = "ask for sizes just under a power of two, or take parts of one large block"
    if pool.traits.rounds_to_powers_of_two:
        fix += f", or turn the pool off with {pool.traits.turn_off_call}"
    elif pool.keyed_buckets is not None:
        fix = 'lower its cutoff, or make it with rounding="page"'
    yield case.finding(
        "rounding_waste",
        sites[0][0] if sites else None,
        waste,
        f"The pool rounds {format_bytes(c.peak_requested_bytes)} of requests up to "
        f"{format_bytes(c.peak_in_use_bytes)}{at(sites[0][0]) if sites else ''} ({case.place}).",
        f"Fix: {fix}.",
        peak_requested_bytes=c.peak_requested_bytes,
        peak_in_use_bytes=c.peak_in_use_bytes,
    )
