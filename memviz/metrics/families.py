"""Metrics as plain data, and as the text that Prometheus reads."""

import functools
from collections.abc import Iterable
from typing import Literal, NamedTuple

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Labels = tuple[tuple[str, str], ...]
Sample = tuple[str, Labels, float]
"""What it adds to its family's name, its labels and its value."""

Page = dict[str, list[str]]
"""For each family, its heading and then its samples. It can be sent as JSON."""


class Family(NamedTuple):
    name: str
    kind: Literal["gauge", "counter", "histogram"]
    meaning: str
    samples: list[Sample]


def family(name: str, meaning: str, values: Iterable[tuple[Labels, float | None]]) -> Family:
    """A counter if its name says so. A value that is unknown gets no series."""
    samples = [("", labels, value) for labels, value in values if value is not None]
    return Family(name, "counter" if name.endswith("_total") else "gauge", meaning, samples)


def page_of(families: Iterable[Family], shared: Labels) -> Page:
    """prometheus_client checks and escapes each label of each sample anew, which is too slow for a
    scrape that holds the job's GIL."""
    return {
        name: [
            f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n",
            "".join(
                [f"{name}{end}{_braces(own, shared)} {value}\n" for end, own, value in samples]
            ),
        ]
        for name, kind, meaning, samples in families
        if samples
    }


@functools.lru_cache(maxsize=4096)
def _braces(own: Labels, shared: Labels) -> str:
    pairs = [f'{name}="{value.translate(_ESCAPES)}"' for name, value in sorted(own + shared)]
    return f"{{{','.join(pairs)}}}" if pairs else ""


_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


def merged(pages: Iterable[Page]) -> Page:
    """The format wants all of a family's samples in one place."""
    whole: Page = {}
    for page in pages:
        for name, (heading, *samples) in page.items():
            whole.setdefault(name, [heading]).extend(samples)
    return whole


def text_of(page: Page) -> str:
    return "".join([part for parts in page.values() for part in parts])
