"""`@pytest.mark.memviz(max_peak="8GiB", fail_on="leak")` runs a test under a watch."""

from collections.abc import Collection, Generator

import pytest

import memviz
from memviz.analysis.gates import broken_gates, checked_kinds
from memviz.core.units import parse_size, whole_number


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "memviz(*libraries, max_peak=None, fail_on=()): fail the test if a pool's bytes in use "
        "rise by more than max_peak, or on findings of these kinds",
    )


def _gates(
    max_peak: str | int | None = None, fail_on: str | Collection[str] = ()
) -> tuple[Collection[str], int | None]:
    kinds = checked_kinds([fail_on] if isinstance(fail_on, str) else fail_on)
    if max_peak is None and not kinds:
        raise ValueError('Give max_peak, as in "8GiB", or fail_on, as in "leak".')
    if isinstance(max_peak, str):
        return kinds, parse_size(max_peak)
    return kinds, None if max_peak is None else whole_number("max_peak", max_peak)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    if (marker := item.get_closest_marker("memviz")) is None:
        return (yield)
    try:
        kinds, max_peak_bytes = _gates(**marker.kwargs)
        watch = memviz.watch(*marker.args, detail="full")
    except (TypeError, ValueError) as error:
        raise pytest.fail.Exception(f"@pytest.mark.memviz: {error}", pytrace=False) from None
    with watch:
        at_start = {(p.name, p.device): p.in_use_bytes or 0 for p in watch.summary().pools}
        yield
        was_stopped = not watch._is_running
        watch._program_has_ended()
    if was_stopped:
        pytest.fail("@pytest.mark.memviz: the test started a watch of its own.", pytrace=False)
    summary = watch.summary()
    if broken := broken_gates(summary, kinds, max_peak_bytes, at_start):
        pytest.fail("\n\n".join([*broken, summary._site_table(10).text()]), pytrace=False)
