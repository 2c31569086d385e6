"""A pool's requests as a table of blocks, whose sizes and lifetimes can be changed for a replay."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.phases import BACKWARD, FORWARD, LIKELY_ROLES, OPTIMISER
from memviz.model.cached import cached_property
from memviz.model.labels import ROLE_BITS, Role
from memviz.whatif._native import ACTIONS, Steps
from memviz.whatif.workload import PoolWorkload

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# `Step` of _steps.pxd.
_STEP = np.dtype(
    [
        *((name, "i8") for name in ("time_ns", "nbytes", "address", "stream")),
        *((name, "u4") for name in ("slot", "stack", "pool")),
        *((name, "u1") for name in ("action", "code")),
    ],
    align=True,
)
NEVER = 2**40
BRIEF_ALLOCATIONS = 3


@dataclass(frozen=True)
class Blocks:
    """Time is counted in allocations: block `n` is made at `n`, and one that ends at `n` is freed
    just before that."""

    workload: PoolWorkload
    rows: NDArray[Any]
    """The step that allocates each."""
    labels: Integers
    ends: Integers
    others: NDArray[Any]
    """The program's flushes, and the frees of blocks from before the start."""
    others_at: Integers

    @classmethod
    def of(cls, workload: PoolWorkload) -> Self:
        steps = np.frombuffer(workload.requests.steps.as_bytes(), _STEP)
        is_made, is_freed = (steps["action"] == ACTIONS[name] for name in ("allocate", "free"))
        made_by = np.cumsum(is_made)
        # A slot is used by one block at a time, so a block's free is the next step in its slot.
        by_slot = np.flatnonzero(is_made | is_freed)
        by_slot = by_slot[np.argsort(steps["slot"][by_slot], kind="stable")]
        first, second = by_slot[:-1], by_slot[1:]
        is_life = is_made[first] & is_freed[second]
        is_life &= steps["slot"][first] == steps["slot"][second]
        ends = np.full(is_made.sum(), NEVER)
        ends[made_by[first[is_life]] - 1] = made_by[second[is_life]]
        is_other = is_freed | np.isin(steps["action"], (ACTIONS["flush"], ACTIONS["end_pool"]))
        is_other[second[is_life]] = False
        labels = np.array(workload.requests.labels, np.int64)
        return cls(workload, steps[is_made], labels, ends, steps[is_other], made_by[is_other])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def sizes(self) -> Integers:
        return self.rows["nbytes"]

    def by_stack(self, describe: Callable[[int], Any]) -> NDArray[Any]:
        stacks, places = np.unique(self.rows["stack"], return_inverse=True)
        return np.array([describe(stack) for stack in stacks.tolist()])[places]

    @cached_property
    def phases(self) -> NDArray[np.str_]:
        return self.by_stack(self.workload.case.phase)

    @property
    def layers(self) -> Integers:
        return self.labels >> ROLE_BITS

    @property
    def has_roles(self) -> bool:
        return bool((self.labels % 2**ROLE_BITS).any())

    @cached_property
    def roles(self) -> Integers:
        """Unless it `has_roles`, they are guessed from the phases."""
        known = self.labels % 2**ROLE_BITS
        if not self.has_roles:
            for phase, role in LIKELY_ROLES.items():
                known[self.phases == phase] = role
        return np.where((known < Role.PARAMETER) | (known > Role.OTHER), Role.OTHER, known)

    @cached_property
    def is_brief(self) -> Flags:
        """Marks blocks that are freed before any longer-lived block is made, as workspaces are."""
        places = np.arange(len(self))
        found = self.ends <= places + 1 + BRIEF_ALLOCATIONS
        for ahead in range(1, BRIEF_ALLOCATIONS + 1):
            inside = self.ends[:-ahead] > places[:-ahead] + ahead
            found[:-ahead] &= ~inside | (self.ends[ahead:] <= self.ends[:-ahead])
        return found

    @cached_property
    def round_starts(self) -> Integers:
        """Where a forward pass follows a backward pass or an optimiser's step."""
        known = np.flatnonzero(np.isin(self.phases, (FORWARD, BACKWARD, OPTIMISER)))
        is_forward = self.phases[known] == FORWARD
        starts: Integers = known[1:][is_forward[1:] & ~is_forward[:-1]]
        return starts

    def first(self, count: int) -> Self:
        ends, kept = self.ends[:count], self.others_at <= count
        return replace(
            self,
            rows=self.rows[:count],
            labels=self.labels[:count],
            ends=np.where(ends > count, NEVER, ends),
            others=self.others[kept],
            others_at=self.others_at[kept],
        )

    def levels(self, sizes: Integers) -> Integers:
        """The bytes requested just after each allocation."""
        changes = np.append(sizes, 0)
        np.subtract.at(changes, np.minimum(self.ends, len(self)), sizes)
        is_freed = self.others["action"] == ACTIONS["free"]
        np.subtract.at(changes, self.others_at[is_freed], self.others["nbytes"][is_freed])
        levels: Integers = np.cumsum(changes[:-1]) + self.earlier_bytes
        return levels

    def peak_of_the_passes(self) -> int | None:
        """The most requested during a forward or backward pass, without the optimiser's state."""
        if not (in_a_pass := np.isin(self.phases, (FORWARD, BACKWARD))).any():
            return None
        levels = self.levels(self.sizes * (self.roles != Role.OPTIMIZER_STATE))
        return int(levels[in_a_pass].max())

    @property
    def earlier_bytes(self) -> int:
        return sum(block.requested_bytes for block in self.workload.requests.blocks)

    def live_at(self, place: int) -> Flags:
        return (np.arange(len(self)) <= place) & (self.ends > place)

    @cached_property
    def _steps(self) -> tuple[NDArray[Any], Integers]:
        """All the steps in order, and for each its block, or -1."""
        freed, count = np.flatnonzero(self.ends < NEVER), len(self)
        made = self.rows.copy()
        made["slot"], made["address"] = np.arange(count) + self.workload.requests.steps.slots, 0
        frees = made[freed]
        frees["action"] = ACTIONS["free"]
        order = np.argsort(np.r_[self.ends[freed], self.others_at, :count], kind="stable")
        steps = np.concatenate([frees, self.others, made], dtype=_STEP)[order]
        steps["time_ns"] = np.maximum.accumulate(steps["time_ns"])
        return steps, np.r_[freed, np.full(len(self.others), -1), :count][order]

    def as_workload(self, sizes: Integers) -> PoolWorkload:
        steps, blocks = self._steps
        steps["nbytes"][blocks >= 0] = sizes[blocks[blocks >= 0]]
        slots = self.workload.requests.steps.slots
        return self.workload.with_steps(Steps.from_bytes(steps.view(np.uint8), slots))
