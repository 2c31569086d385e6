"""Tests for the marker to judge. All but one are meant to fail."""

import numpy as np
import pytest


@pytest.mark.memviz("numpy", max_peak="1MiB")
def test_too_high():
    np.empty(2**21, "uint8")


@pytest.mark.memviz("numpy", fail_on="leak")
@pytest.mark.memviz(max_peak="1GiB")
def test_leaks():
    kept = []
    for _ in range(50):
        kept.append(np.empty(10**5))


@pytest.mark.memviz("numpy", max_peak=2**20, fail_on=["leak"])
def test_fine():
    for _ in range(50):
        np.empty(2**20, "uint8")


@pytest.mark.memviz("numpy", max_peak=1)
def test_own_failure():
    assert np.ones(9).sum() == 1


@pytest.mark.memviz(fail_on="laek")
def test_misspelt():
    pass


@pytest.mark.memviz("numpy", max_peak="1MiB")
def test_out_of_sight():
    bytearray(2**24)
