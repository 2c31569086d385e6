"""Synced buffers that are uploaded again though the host only read them."""

from collections.abc import Callable, Iterator

from memviz.analysis.buffers import wasted_uploads
from memviz.analysis.finding import Finding, as_site, at
from memviz.model.readings import Reading
from memviz.model.sites import Stack
from memviz.model.units import format_bytes, format_duration


def find(reading: Reading, stack_of: Callable[[int], Stack]) -> Iterator[Finding]:
    for buffer in reading.buffers:
        if not (count := wasted_uploads(buffer)):
            continue
        bounces, wasted = buffer.bounces, count * buffer.nbytes
        lent, uploaded = (
            stack_of(s).site.label for s in (bounces.host_stack, bounces.upload_stack)
        )
        unchecked = bounces.after_lending - count
        lines = [
            f"The buffer {buffer.name} is uploaded with nothing new in it, {format_bytes(wasted)} "
            f"in all, because mutable_cpu_data(){at(lent)} is called only to read it.",
            f"Checksums showed that for {count:,} uploads{at(uploaded)}, which took "
            f"{format_duration(bounces.wasted_ns)}."
            + f" Another {unchecked:,} were not checked."
            * (unchecked > 0),
            f"Fix: where you only read it, call cpu_data(){at(lent)}.",
        ]
        figures: dict[str, int | None] = {"uploads": count, "lost_ns": bounces.wasted_ns}
        message = "\n".join(lines)
        yield Finding("ping_pong", message, as_site(lent), wasted, None, buffer.device, figures)
