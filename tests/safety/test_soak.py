import re
import sys

import pytest

from tests.support.runs import call
from tests.support.tools import ROOT


def test_a_brief_soak_keeps_an_exact_ledger():
    result = call([sys.executable, "soak.py", "0.2"], ROOT / "benchmarks")
    assert "The ledger was exact each time" in result.stdout, result.stderr


@pytest.mark.slow
def test_the_short_soak_levels_off_with_an_exact_ledger():
    """Every bound is reached in its first two million events."""
    result = call([sys.executable, "soak.py", "4"], ROOT / "benchmarks", seconds=280)
    assert result.returncode == 0, result.stderr
    sizes = [int(mb) for mb in re.findall(r"median (\d+) MB", result.stdout)]
    assert len(sizes) == 10
    assert sizes[-1] < 120, result.stdout
    # Over these 1.6 million events, a leak of 6 bytes in each would show, or of one object in 100.
    # The C heap's own holes add up to 6 MB meanwhile.
    assert sizes[-1] - sizes[5] < 10, result.stdout
    objects = [int(n.replace(",", "")) for n in re.findall(r"([\d,]+) Python", result.stdout)]
    assert objects[-1] - objects[5] < 16_000, result.stdout
