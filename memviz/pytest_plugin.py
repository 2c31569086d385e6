"""`@pytest.mark.memviz(max_peak="8GiB", fail_on="leak")` runs a test under a watch."""

import dataclasses
from collections.abc import Collection, Generator

import pytest

# Every pytest run loads this module, so the rest of memviz waits for a test that is marked.


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "memviz(*libraries, max_peak=None, fail_on=()): fail the test if a pool's bytes in use "
        "rise by more than max_peak, or on findings of these kinds",
    )


def _gates(markers: list[pytest.Mark]) -> tuple[Collection[str], int | None]:
    """All the markers' kinds, and the peak of the closest that has one."""
    from memviz.analysis.gates import checked_kinds
    from memviz.model.units import parse_size, whole_number

    kinds: list[str] = []
    peaks: list[int] = []
    for marker in markers:
        if unknown := marker.kwargs.keys() - {"max_peak", "fail_on"}:
            raise ValueError(f"It takes max_peak and fail_on, not {', '.join(sorted(unknown))}.")
        fail_on, peak = marker.kwargs.get("fail_on", ()), marker.kwargs.get("max_peak")
        kinds += checked_kinds([fail_on] if isinstance(fail_on, str) else list(fail_on))
        if peak is not None:
            peaks.append(
                parse_size(peak) if isinstance(peak, str) else whole_number("max_peak", peak)
            )
    if not (kinds or peaks):
        raise ValueError('Give max_peak, as in "8GiB", or fail_on, as in "leak".')
    return kinds, peaks[0] if peaks else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if not (markers := list(item.iter_markers("memviz"))):
        return (yield)
    from memviz.analysis.gates import blind_spots, broken_gates, has_seen_work, nothing_was_seen
    from memviz.api.watch import Watch
    from memviz.libraries.choice import choose

    try:
        kinds, max_peak_bytes = _gates(markers)
        watch = Watch(choose(tuple(name for marker in markers for name in marker.args)), "full")
    except (TypeError, ValueError) as error:
        raise pytest.fail.Exception(f"@pytest.mark.memviz: {error}", pytrace=False) from None
    with watch:
        start = watch.summary()
        yield
        watch.data.note_the_programs_end()
    summary = watch.summary()
    if broken := broken_gates(summary, kinds, max_peak_bytes, start):
        own = dataclasses.replace(summary, sites=tuple(s for s in summary.sites if s.allocations))
        pytest.fail("\n\n".join([*broken, own._site_table(10).text()]), pytrace=False)
    blind = blind_spots(summary, kinds, max_peak_bytes, start)
    if not has_seen_work(summary):
        cure = 'Name the library that the test uses, as in @pytest.mark.memviz("numpy", ...).'
        blind.append(nothing_was_seen(summary, cure))
    if blind:
        pytest.fail("\n".join(f"@pytest.mark.memviz can't tell: {b}" for b in blind), pytrace=False)
