"""The settings of PyTorch's allocator, as in `PYTORCH_CUDA_ALLOC_CONF`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from memviz.ledger._native import Sizes
from memviz.model.cached import cached_property
from memviz.model.units import MiB

SMALL_BYTES, SMALL_SEGMENT_BYTES, MIDDLING_BYTES = MiB, 2 * MiB, 10 * MiB

_INTERVALS = 16
_MOST_MB = 2**30
_RESET = ("max_split_size_mb", "roundup_power2_divisions")
_CAN_CHANGE = ("expandable_segments", *_RESET, "max_non_split_rounding_mb")
_ONLY_IN_THE_TEXT = ("max_non_split_rounding_mb", "large_segment_size_mb")
MODELLED = (*_CAN_CHANGE, "large_segment_size_mb")


@dataclass(frozen=True)
class PyTorchSettings:
    expandable_segments: bool = False
    max_split_size_mb: int | None = None
    roundup_power2_divisions: tuple[int, ...] = (0,) * _INTERVALS
    """For sizes below 2 MiB, below 4 MiB, and so on."""
    max_non_split_rounding_mb: int | None = None
    large_segment_size_mb: int = 20

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError for what PyTorch would refuse, and for what is not modelled.

        >>> str(PyTorchSettings.parse(" max_split_size_mb : 128, expandable_segments:False"))
        'max_split_size_mb:128'
        """
        options = options_in(text)
        if options.get("backend") == "native":
            del options["backend"]
        if unknown := [key for key in options if key not in MODELLED]:
            raise ValueError(
                f"memviz does not model PyTorch's setting {unknown[0]!r}, so can't replay it. It "
                f"models {', '.join(MODELLED)}."
            )
        segment = _megabytes("large_segment_size_mb", options, 11) or cls.large_segment_size_mb
        if (expandable := options.get("expandable_segments", "False")) not in ("True", "False"):
            raise ValueError(f"expandable_segments must be True or False, not {expandable!r}.")
        return cls(
            expandable == "True",
            _megabytes("max_split_size_mb", options, segment),
            _divisions(options.get("roundup_power2_divisions")),
            _megabytes("max_non_split_rounding_mb", options, segment),
            segment,
        )

    def after(self, text: str) -> Self:
        """Gives those in force once a program has set these. PyTorch then resets the split size and
        the rounding unless they are given again, and keeps the rest. It ignores a wrong text.

        >>> before = PyTorchSettings.parse("expandable_segments:True,max_split_size_mb:64")
        >>> str(before.after("roundup_power2_divisions:4"))
        'expandable_segments:True,roundup_power2_divisions:4'
        """
        try:
            kept = {key: v for key, v in options_in(str(self)).items() if key not in _RESET}
            given = {key: v for key, v in options_in(text).items() if key in _CAN_CHANGE}
            return self.parse(",".join(map(":".join, (kept | given).items())))
        except ValueError:
            return self

    def __str__(self) -> str:
        divisions = [d if d > 1 else 0 for d in self.roundup_power2_divisions]
        listed = ",".join(f"{1 << index}:{count}" for index, count in enumerate(divisions))
        values = (
            self.expandable_segments,
            self.max_split_size_mb,
            divisions[0] if len(set(divisions)) == 1 else f"[{listed}]",
            self.max_non_split_rounding_mb,
            self.large_segment_size_mb != 20 and self.large_segment_size_mb,
        )
        return ",".join(f"{k}:{value}" for k, value in zip(MODELLED, values, strict=True) if value)

    @classmethod
    def from_snapshot(cls, settings: Mapping[str, Any]) -> Self:
        """Of a snapshot's `allocator_settings`. Its own figures win over its text."""
        text = settings.get("PYTORCH_CUDA_ALLOC_CONF", "")
        options = {key: v for key, v in options_in(text).items() if key in _ONLY_IN_THE_TEXT}
        options["expandable_segments"] = str(bool(settings.get("expandable_segments")))
        if 0 < (max_split := settings.get("max_split_size", -1)) < _MOST_MB * MiB:
            options["max_split_size_mb"] = str(max_split // MiB)
        if divisions := settings.get("roundup_power2_divisions"):
            pairs = (f"{1 << n}:{divisions.get(str(1 << n), 0)}" for n in range(_INTERVALS))
            options["roundup_power2_divisions"] = f"[{','.join(pairs)}]"
        return cls.parse(",".join(map(":".join, options.items())))

    def as_in_a_snapshot(self) -> dict[str, Any]:
        divisions = enumerate(self.roundup_power2_divisions)
        return {
            "PYTORCH_CUDA_ALLOC_CONF": str(self),
            "expandable_segments": self.expandable_segments,
            "max_split_size": self.max_split_size_mb * MiB if self.max_split_size_mb else -1,
            "roundup_power2_divisions": {str(1 << index): count for index, count in divisions},
        }

    @cached_property
    def _sizes(self) -> Sizes:
        return Sizes(self.as_in_a_snapshot())

    def page_bytes(self, size: int) -> int:
        """Of the expandable segment that a block of this size is in."""
        if size <= SMALL_BYTES:
            return SMALL_SEGMENT_BYTES
        # Memory is mapped in multiples of 2 MiB.
        return (self.large_segment_size_mb + self.large_segment_size_mb % 2) * MiB

    def segment_bytes(self, size: int) -> int:
        """What a miss reserves. A cap is checked against this also if it maps pages instead."""
        size = self._sizes.round(size)
        if size <= SMALL_BYTES:
            return SMALL_SEGMENT_BYTES
        if size < MIDDLING_BYTES:
            return self.large_segment_size_mb * MiB
        return size + -size % (2 * MiB)


def options_in(text: str) -> dict[str, str]:
    """
    >>> options_in("a:1, b:[256:1, >:8]")
    {'a': '1', 'b': '[256:1,>:8]'}
    """
    options = {}
    for option in re.findall(r"(?:\[[^\]]*\]|[^,])+", "".join(text.split())):
        key, _, value = option.partition(":")
        if not (key and value):
            raise ValueError(f"{option!r} is not a setting, such as expandable_segments:True.")
        options[key] = value
    return options


def _megabytes(key: str, options: Mapping[str, str], least: int) -> int | None:
    if (text := options.get(key)) is None:
        return None
    if not (text.isascii() and text.isdecimal() and int(text) >= least):
        raise ValueError(f"{key} must be a whole number, {least} or more, not {text!r}.")
    return min(int(text), _MOST_MB)


def _power_of_two(text: str, *, or_zero: bool = False) -> int:
    number = int(text) if text.isascii() and text.isdecimal() else -1
    if not (number.bit_count() == 1 and 0 < number <= 2**32) and not (or_zero and number == 0):
        raise ValueError(f"roundup_power2_divisions takes powers of two, not {text!r}.")
    return number


def _divisions(text: str | None) -> tuple[int, ...]:
    """In a list, the first pair also covers all smaller sizes, and ">" all above the last."""
    if text is None or not text.startswith("["):
        return (0 if text is None else _power_of_two(text),) * _INTERVALS
    if not text.endswith("]"):
        raise ValueError(f"roundup_power2_divisions lacks its closing bracket: {text!r}.")
    divisions, last = [0] * _INTERVALS, None
    for pair in filter(None, text[1:-1].split(",")):
        bound, _, count = pair.partition(":")
        if bound == ">":
            span = range((last or 0) + 1, _INTERVALS)
        else:
            index = min(_power_of_two(bound).bit_length() - 1, _INTERVALS - 1)
            span, last = range(0 if last is None else index, index + 1), index
        divisions[span.start : span.stop] = [_power_of_two(count, or_zero=True)] * len(span)
    return tuple(divisions)
