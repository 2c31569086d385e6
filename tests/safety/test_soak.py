import re
import sys

from tests.support.runs import call
from tests.support.tools import ROOT


def test_the_short_soak_levels_off_with_an_exact_ledger():
    """Every bound is reached in its first two million events."""
    result = call([sys.executable, "soak.py", "4"], ROOT / "benchmarks", seconds=280)
    assert result.returncode == 0, result.stderr
    after = [int(mb) for mb in re.findall(r"(\d+) MB after", result.stdout)]
    assert len(after) == 10
    assert min(after[-3:]) < min(150, after[5] + 5), result.stdout
