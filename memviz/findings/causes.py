"""Groups growing stacks that have one cause, and says what the recording shows that cause to be."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from memviz.analysis.case import Case
from memviz.analysis.finding import as_site, at
from memviz.analysis.phases import (
    BACKWARD,
    FORWARD,
    describe,
    is_module_call,
    is_of_pytorch,
    library_frame,
)
from memviz.findings.growth import Growth
from memviz.findings.leak_rules import GRAPHS_SHARE, loaded_blocks, rows_in_model
from memviz.model.cached import cached_property
from memviz.model.culprits import Culprit, Sign
from memviz.model.sites import Stack, is_cell

_NO_GRAD = r"/torch/(utils/_contextlib|autograd/grad_mode)\.py:decorate_context$"


@dataclass(frozen=True)
class GrowthCause:
    growths: tuple[Growth, ...]
    """Largest first."""
    is_graph: bool = False
    """A model's intermediate results are kept, as an autograd graph keeps them."""

    @property
    def case(self) -> Case:
        return self.growths[0].case

    @cached_property
    def sites(self) -> list[tuple[str, int]]:
        return self.case.by_site((growth.stack, growth.top_bytes) for growth in self.growths)

    @property
    def label(self) -> str:
        return self.sites[0][0]

    @property
    def top_bytes(self) -> int:
        return sum(growth.top_bytes for growth in self.growths)

    @property
    def grown_bytes(self) -> int:
        return sum(growth.grown_bytes for growth in self.growths)

    @property
    def stacks(self) -> set[int]:
        return {stack for growth in self.growths for stack in growth.stacks}

    @cached_property
    def culprit(self) -> Culprit | None:
        """Where it is something that is meant to grow."""
        largest = self.growths[0]
        signs: dict[Sign, bool] = {
            "kv_cache": largest.is_kv_cache,
            "workspaces": largest.is_of_workspaces,
            "growth": True,
        }
        known = (self.case.culprit(sign, largest.stack) for sign in signs if signs[sign])
        return next(filter(None, known), None)

    @property
    def name(self) -> str | None:
        return self.culprit.name if self.culprit else None

    @property
    def place(self) -> str:
        """With the library's own frame, where the user's line is a call such as `fit()`."""
        site, frames = self.case.stack_of(self.growths[0].stack)
        called = itertools.takewhile(lambda frame: f"{frame[0]}:{frame[1]}" != site.label, frames)
        called = itertools.takewhile(lambda frame: not is_cell(frame), called)
        frame = library_frame(Stack(site, tuple(called)))
        inside = describe(frame) if frame and as_site(self.label) and not self.is_graph else ""
        is_telling = inside and not inside.startswith(("torch/", "numpy/", "cupy"))
        return at(self.label) + f" ({inside})" * bool(is_telling)

    @property
    def evidence(self) -> str | None:
        if self.is_graph:
            return "The model's intermediate results are kept too, as an autograd graph keeps them."
        if self.growths[0].is_by_replacement:
            return "Each round replaces a block with a larger copy, as concatenation does."
        if _is_hooked(self.growths[0]):
            return "The blocks come from a module that has a hook."
        return None

    @property
    def kept_by(self) -> str | None:
        lines, piles_up = [label for label, _ in self.sites], not self.growths[0].is_by_replacement
        return self.case.kept_by(lines, by_a_graph=self.is_graph, piles_up=piles_up)

    def fix(self, fit: str = "") -> str:
        """`fit` tells how to find the largest batch."""
        largest = self.growths[0]
        if self.culprit is not None:
            rounds = max(self.case.rows[largest.stack].allocations // 2, 1)
            return self.case.fix_among(self.culprit.fixes, half_the_rounds=rounds, fit=fit)
        if self.is_graph:
            fix = "keep loss.item() or tensor.detach() from each round, and not the tensor itself"
            no_grad = f"run the code{at(self.label)} under torch.no_grad() if it needs no gradients"
            return fix if _trains_meanwhile(largest) else f"{no_grad}, or {fix}"
        on_host = "move them to the host" + " with .cpu()" * self.case.pool.traits.has_autograd
        if largest.is_by_replacement:
            is_on_gpu = self.case.pool.device.startswith("cuda")
            return f"keep only the part that you need{', or collect it on the host' * is_on_gpu}"
        if _is_hooked(largest):
            return (
                f"clear what the hook collects, or have it {on_host}; and call remove() on the "
                "handle of each hook that you are done with"
            )
        ways = [on_host] * self.case.pool.device.startswith("cuda")
        return ", ".join(["store fewer of these arrays", *ways, "or drop the old ones"])


def _hooked_levels(growth: Growth) -> list[bool]:
    """For each module in its stack, innermost first. One with hooks is called by way of `inner`."""
    pairs = itertools.pairwise(growth.model_frames)
    return [
        inner[2].rpartition(".")[2] == "inner" for inner, frame in pairs if is_module_call(frame)
    ]


def _is_hooked(growth: Growth) -> bool:
    """Libraries put hooks on a whole model, so those say little."""
    levels = _hooked_levels(growth)
    return any(levels[:-1] or levels)


def _trains_meanwhile(growth: Growth) -> bool:
    return any(
        activity.last_ns > growth.midway.time_ns and growth.case.phase(stack) == BACKWARD
        for stack, activity in growth.case.evidence.activity.items()
    )


def group(growths: Sequence[Growth]) -> list[GrowthCause]:
    """Largest first."""
    left = sorted(growths, key=lambda growth: -growth.top_bytes)
    causes = []
    while left:
        members = [left.pop(0)]
        is_graph = _is_graph(members[0], growths)
        for member in members:  # it grows as it is walked
            joining = [other for other in left if _share_a_cause(member, other, is_graph)]
            left = [other for other in left if all(other is not each for each in joining)]
            members += joining
        members.sort(key=lambda growth: -growth.top_bytes)
        causes.append(GrowthCause(tuple(members), is_graph))
    return sorted(causes, key=lambda cause: -cause.top_bytes)


def _share_a_cause(one: Growth, other: Growth, is_graph: bool) -> bool:
    if one.label == other.label or (one.model_frames and one.model_frames == other.model_frames):
        return True
    if not one.overlaps(other) or one.is_by_replacement != other.is_by_replacement:
        return False
    slow, fast = sorted([one.block_rate, other.block_rate])
    if is_graph and (other.case.phase(other.stack) == FORWARD or other.block_rate == slow):
        return True
    return one.is_by_replacement or fast <= 1.1 * slow


def _is_graph(growth: Growth, growths: Sequence[Growth]) -> bool:
    """Several blocks from inside the model are kept for each round, and they are much of what it
    allocates. A hook, or a list of its outputs, keeps less."""
    case = growth.case
    beside = [each for each in growths if each.overlaps(growth) and not each.is_by_replacement]
    inside = [each for each in beside if _hooked_levels(each)[:1] == [False]]
    if not inside or growth.passes_through(_NO_GRAD):
        return False
    largest = max(inside, key=lambda each: each.top_bytes)
    rows = {row.stack: row for row in rows_in_model(largest)}
    inside = [each for each in inside if each.stack in rows]
    rounds = min(each.block_rate for each in beside)
    least_blocks = 1.8 if len(beside) > len(inside) else 2.7
    keeps_several = sum(each.block_rate for each in inside) >= least_blocks * rounds
    if all(map(is_of_pytorch, largest.model_frames)):
        # A Sequential has one output, and its layers share their stacks. Each allocates in a round.
        layers = min(loaded_blocks(case), default=0) // 2
        kept = sum(each.epochs[-1].blocks for each in inside)
        keeps_several |= kept * layers >= 1.5 * sum(row.allocations for row in rows.values())
    return (
        keeps_several
        and sum(each.top_bytes for each in inside)
        >= GRAPHS_SHARE * sum(row.allocated_bytes for row in rows.values())
        and case.pool.traits.has_autograd
    )
