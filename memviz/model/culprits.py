"""The usual reasons why a pool is full. Each library's package lists its own, with their fixes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Fixes = Mapping[str, str]
"""A fix for each framework, with the default under "". A fix may have `{placeholders}` for its
finding's facts, and any lines after its first are code."""

Sign = Literal["kv_cache", "workspaces", "growth", "private_pools", "fft_plans"]
"""The pattern that a finding's rule has recognised in some blocks."""


@dataclass(frozen=True)
class Culprit:
    """Something that fills a pool over time."""

    sign: Sign
    name: str
    fixes: Fixes
    frames: str = ""
    """A pattern of `Case.passes_through` that it must also match."""


@dataclass(frozen=True)
class FailedStep:
    """What the whole of a step that failed would hold, in bytes, as far as its run shows."""

    phase: str
    ceiling: int
    request: int
    weights: int
    gradients: int
    state: int
    temporaries: int
    """The optimiser's temporaries."""
    loaded: int
    """Copies from a file, beside the model's own."""
    earlier: int
    rest: int
    activations: int
    """At the peak of the forward and backward passes, with those passes' temporaries."""
    held_gradients: int
    """The gradients that are live at that peak."""
    is_whole: bool
    """If not, the activations are a lower bound."""
    logits: int
    collected: int
    """Outputs kept from many calls. This and `logits` are parts of `activations`."""
    layers: str
    """The repeated layers that could be checkpointed, or nothing."""
    checkpointed: int | None
    """The activations if those layers were checkpointed."""
    without_graph: int | None
    """The activations if no autograd graph were kept."""
    batch: int | None
    sizes_vary: bool
    has_graph: bool
    is_training: bool
    is_inference: bool
    """Neither is true if the run does not show which it is."""
    fails_in: Callable[[str], bool] = field(compare=False)
    has_run: Callable[[str], bool] = field(compare=False)
    """These two take a pattern of `Case.passes_through`."""

    @property
    def lasting(self) -> int:
        return self.weights + self.state + self.loaded + self.earlier + self.rest

    @property
    def fixed(self) -> int:
        """What training needs at any batch size."""
        return self.weights + self.state + self.gradients + self.earlier

    @property
    def need(self) -> int:
        passes = self.activations + self.held_gradients
        return self.lasting + max(passes, self.gradients + self.temporaries)


@dataclass(frozen=True)
class Lever:
    """A change to a step that is too large."""

    name: str
    applies: Callable[[FailedStep], object]
    why: str
    fixes: Fixes
    after: Callable[[FailedStep], FailedStep | None] = lambda step: None
    """Gives None if the saving can't be worked out."""
    is_free: bool = False
    """It changes neither the results nor the speed much, so it comes first if it is enough."""
    measure: str = "That"
    """The subject of the sentence that states the saving."""


KV_CACHE = Culprit(
    "kv_cache",
    "the KV cache",
    {"": "generate fewer sequences at a time, or fewer tokens for each (max_new_tokens){fit}"},
)
