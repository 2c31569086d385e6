"""Why a pool ran out of memory. The question is whether the job would have gone on, had nothing
been lost between the blocks, and not whether this one request would have fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from memviz.analysis.case import Case
from memviz.analysis.phases import FORWARD, LOAD, OPTIMISER
from memviz.findings.causes import GrowthCause, group
from memviz.findings.growth import Growth, StepTimes, is_in_model
from memviz.findings.leak_rules import has_moved_on, is_one_pass
from memviz.findings.roles import GRADIENTS, KV_CACHE, OTHERS, STATE, TEMPORARIES, Roles, roles_at
from memviz.model.evidence import FailureContext
from memviz.model.units import MOST_BYTES, MiB

if TYPE_CHECKING:
    from memviz.whatif.shape import RestOfStep

# The share of the ceiling that must be lost between blocks, and the share that the job must leave
# free. Without a history to show the rest of its step, the second pair holds.
LEAST_LOST, LEAST_SPARE = 0.10, 0.03
LEAST_LOST_UNSEEN, LEAST_SPARE_UNSEEN = 0.20, 0.05
LEAST_GROWTH = 0.01
PAGES_BYTES = 100 * MiB
"""What even expandable segments lose in pages that are partly used."""


@dataclass(frozen=True)
class Verdict:
    context: FailureContext
    capped: bool | None
    room_bytes: int
    """What the pool could still have reserved."""
    roles: Roles
    growth: GrowthCause | None
    """What grew until the pool was full."""
    is_leak: bool
    cause: Literal["full", "fragmentation"] = "full"
    rest_bytes: int = 0
    """What the job would have gone on to need beyond the request that failed. An estimate."""
    rising_rounds: int = 0

    @property
    def ceiling_bytes(self) -> int:
        return self.context.reserved_bytes + self.room_bytes

    @property
    def private_bytes(self) -> int:
        return self.context.survey.private_bytes if self.context.survey else 0

    @property
    def lost_bytes(self) -> int:
        context = self.context
        # A watch that began after the failure sees the cache that the failed work left behind.
        left = context.survey.releasable_bytes if context.survey and context.is_earlier else 0
        return context.reserved_bytes - context.in_use_bytes - self.private_bytes - left

    @property
    def needed_bytes(self) -> int:
        return self.context.in_use_bytes + (self.context.requested_bytes or 0) + self.rest_bytes

    @property
    def is_of_private_pools(self) -> bool:
        short = self.needed_bytes - self.ceiling_bytes + self.private_bytes
        least = max(LEAST_LOST * self.ceiling_bytes, self.lost_bytes, short, 1)
        return self.private_bytes >= least


def judge(
    case: Case,
    context: FailureContext,
    growths: Sequence[Growth],
    leaks: Sequence[GrowthCause],
    need: Callable[[], "RestOfStep | None"],
) -> Verdict:
    """`need` reads the history, so is called only where it could decide the matter."""
    capped, room = _room(case, context)
    verdict = Verdict(context, capped, room, Roles(), None, False)
    growth = _growth_behind(verdict, leaks)
    is_leak = growth is not None
    if growth is None:
        ongoing = [g for g in growths if _grew_up_to(g, context)]
        growth = _growth_behind(verdict, group(ongoing))
    role = KV_CACHE if growth and growth.growths[0].is_kv_cache else OTHERS
    growing = dict.fromkeys(growth.stacks if growth and not growth.is_graph else (), role)
    roles = roles_at(case, context, growing)
    now = verdict.needed_bytes
    rest = max(_needed_to_train(case, context, roles) - now, 0)
    verdict = replace(verdict, roles=roles, growth=growth, is_leak=is_leak, rest_bytes=rest)
    if growth or verdict.is_of_private_pools or not _would_go_on(case, verdict, is_seen=True):
        return verdict
    if (phase := case.phase(context.stack)) == LOAD or (roles.to_come and phase == FORWARD):
        return verdict  # nothing shows how much more the weights, or the first pass, need
    if (seen := need()) is None:
        is_in_a_loop = case.reading.marks or context.stack in case.evidence.activity
        peak = case.pool.counters.peak_in_use_bytes if is_in_a_loop else 0
        verdict = replace(verdict, rest_bytes=max(rest, peak - now))
        goes_on = _would_go_on(case, verdict, is_seen=False)
    else:
        rest += seen.rest_bytes
        verdict = replace(verdict, rest_bytes=rest, rising_rounds=seen.rising_rounds)
        goes_on = not (seen.rising_rounds or seen.is_piling_up) and _would_go_on(
            case, verdict, is_seen=True
        )
    return replace(verdict, cause="fragmentation") if goes_on else verdict


def _needed_to_train(case: Case, context: FailureContext, roles: Roles) -> int:
    """In the first step. The second will reach the first one's peak on top of the optimiser's
    state, and the optimiser's own step has temporaries as large as the gradients."""
    whole, peak = roles.held + roles.to_come, case.pool.counters.peak_in_use_bytes
    if case.phase(context.stack) == OPTIMISER:
        if StepTimes.of(case).by(context.time_ns) > 1:
            return 0
        earlier_peak = peak if peak > context.in_use_bytes else 0
        held = context.in_use_bytes - whole[TEMPORARIES] + roles.to_come[STATE]
        return max(held + whole[GRADIENTS], earlier_peak + whole[STATE])
    if not roles.to_come:
        return 0
    highest = max(peak, context.in_use_bytes + (context.requested_bytes or 0))
    return max(highest + roles.to_come[STATE], roles.fixed_bytes + whole[GRADIENTS])


def _would_go_on(case: Case, verdict: Verdict, *, is_seen: bool) -> bool:
    ceiling = verdict.ceiling_bytes
    lost, spare = (LEAST_LOST, LEAST_SPARE) if is_seen else (LEAST_LOST_UNSEEN, LEAST_SPARE_UNSEEN)
    spare_bytes = max(spare * ceiling, min(PAGES_BYTES * case.is_pytorch, ceiling / 10))
    needed = verdict.needed_bytes + verdict.private_bytes
    return verdict.lost_bytes >= max(lost * ceiling, 1) and needed + spare_bytes <= ceiling


def _grew_up_to(growth: Growth, context: FailureContext) -> bool:
    """What one pass through a model piles up is told of as its activations or its parameters."""
    if growth.was_freed or has_moved_on(growth, context):
        return False
    if growth.is_kv_cache:
        return True
    if not growth.is_clear:
        return not is_in_model(growth.case, growth.stack)
    return not is_one_pass(growth, context)


def _growth_behind(verdict: Verdict, causes: Sequence[GrowthCause]) -> GrowthCause | None:
    """The largest, if the request would have had room without it."""
    if not causes:
        return None
    cause, context = causes[0], verdict.context
    grown = cause.top_bytes + (context.requested_bytes or 0) * (context.stack in cause.stacks)
    short = verdict.needed_bytes - verdict.ceiling_bytes
    least = max(short, verdict.lost_bytes / 4, LEAST_GROWTH * verdict.ceiling_bytes)
    if not cause.growths[0].is_clear:
        least = max(least, context.in_use_bytes / 4)
    return cause if grown >= least else None


def _segment_bytes(case: Case, context: FailureContext) -> int:
    size = context.requested_bytes or 0
    if not case.is_pytorch:
        return size
    if (settings := case.pytorch_settings).expandable_segments:
        return max(size + -size % settings.page_bytes(size), settings.page_bytes(1))
    return size if context.is_rounded else settings.segment_bytes(min(size, MOST_BYTES))


def _room(case: Case, context: FailureContext) -> tuple[bool | None, int]:
    """Whether a cap was in the way, and what the pool could still have reserved."""
    free, limit, reserved = context.device_free_bytes, context.limit_bytes, context.reserved_bytes
    segment = _segment_bytes(case, context)
    capped = None if free is None or context.requested_bytes is None else free >= segment
    knows_limit = {
        "always": True,
        "to a watch": case.pool.polled and "limit_bytes" not in case.pool.unknown,
        "only its own": not capped,  # the allocator under it may have another
        "never": False,
    }[case.pool.traits.tells_limit]
    if limit and reserved + segment > limit:
        capped = capped is not False
    elif knows_limit and context.requested_bytes is not None:
        capped = False
    if capped:
        return True, max((limit or context.peak_reserved_bytes) - reserved, 0)
    return capped, min(free or 0, max(limit - reserved, 0) if limit else MOST_BYTES)
