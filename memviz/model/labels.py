"""What a PyTorch block is for, and which layer it belongs to.

A block's label is one number: its layer's number times 16, plus its role. 0 is no label.
"""

import enum
from typing import NamedTuple

ROLE_BITS = 4


class Role(enum.IntEnum):
    """Recordings hold these numbers."""

    PARAMETER = 1
    BUFFER = 2
    GRADIENT = 3
    OPTIMIZER_STATE = 4
    ACTIVATION = 5
    TEMPORARY = 6
    WORKSPACE = 7
    OTHER = 8

    @property
    def key(self) -> str:
        """Its name in JSON, exports and metrics."""
        return self.name.lower()

    @property
    def plural(self) -> str:
        irregular = {
            Role.OPTIMIZER_STATE: "optimiser state",
            Role.TEMPORARY: "temporaries",
            Role.OTHER: "other tensors",
        }
        return irregular.get(self, f"{self.key}s")


class Layer(NamedTuple):
    name: str
    """Its path, as `named_modules()` gives it. The main model's own is empty."""
    class_name: str

    @property
    def title(self) -> str:
        return self.name or self.class_name


def label_of(layer: int, role: Role) -> int:
    return layer << ROLE_BITS | role


def layer_in(label: int) -> int:
    return label >> ROLE_BITS


def has_role(label: int) -> bool:
    """A snapshot's annotation is a layer with no role."""
    return label != layer_in(label) << ROLE_BITS


def role_in(label: int) -> Role:
    number = label & ~(-1 << ROLE_BITS)
    return Role(number) if Role.PARAMETER <= number <= Role.OTHER else Role.OTHER
