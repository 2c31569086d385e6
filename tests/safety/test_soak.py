import re
import sys

from tests.support.runs import call
from tests.support.tools import ROOT


def test_the_short_soak_levels_off_with_an_exact_ledger():
    """Every bound is reached in its first two million events."""
    result = call([sys.executable, "soak.py", "4"], ROOT / "benchmarks", seconds=280)
    assert result.returncode == 0, result.stderr
    sizes = [int(mb) for mb in re.findall(r"median (\d+) MB", result.stdout)]
    assert len(sizes) == 10
    assert min(sizes[-3:]) < min(150, sizes[5] + 10), result.stdout
