"""How each block's bytes depend on the size that the user varied."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from memviz.model.units import MOST_BYTES
from memviz.whatif.blocks import Flags, Integers

# Padding to whole tiles and rounding in strides keep a block within this share of a smooth curve.
NEARLY = 0.03
POWERS = (1, 2, 3, 4)

Points = Sequence[tuple[int, int]]
"""Sizes that rise, each with the block's bytes."""


class Curve(NamedTuple):
    """`factor * (constant + linear * size + top * size**degree) ** power`"""

    constant: float
    linear: float = 0
    top: float = 0
    degree: int = 2
    factor: float = 1
    power: int = 1

    def at(self, size: int) -> float:
        inner = self.constant + self.linear * size + self.top * float(size) ** self.degree
        return self.factor * max(inner, 0) ** self.power


class Fit(NamedTuple):
    low: Curve
    likely: Curve
    high: Curve
    is_regular: bool = True


class Curves:
    """`table` has a row for each block and a column for each size. 0 stands for no block."""

    def __init__(self, sizes: Sequence[int], table: Integers, is_brief: Flags) -> None:
        rows, self._row_of = np.unique(
            np.column_stack([table, is_brief]), axis=0, return_inverse=True
        )
        usual = _usual_degree(sizes, table[~is_brief] if (~is_brief).any() else table)
        fits = [
            _fit(
                [pair for pair in zip(sizes, row, strict=True) if pair[1]], len(sizes), usual, brief
            )
            for *row, brief in rows.tolist()
        ]
        self._terms = np.array([fit[:3] for fit in fits], float).transpose(2, 1, 0)
        self.is_regular: Flags = np.array([fit.is_regular for fit in fits])[self._row_of]

    def at(self, size: int) -> Integers:
        """Three rows: each block's low, likely and high bytes."""
        constant, linear, top, degree, factor, power = self._terms
        values = factor * np.maximum(constant + linear * size + top * size**degree, 0) ** power
        values = np.clip(values.round(), 1, MOST_BYTES // max(len(self._row_of), 1) // 4)
        low, likely, high = values.astype(np.int64)
        bounds = np.array([np.minimum(low, likely), likely, np.maximum(high, likely)])
        return bounds[:, self._row_of]


def _through(first: tuple[int, int], last: tuple[int, int], degree: int) -> Curve:
    top = (last[1] - first[1]) / (last[0] ** degree - first[0] ** degree)
    return Curve(last[1] - top * last[0] ** degree, 0, top, degree)


def _in_proportion(point: tuple[int, int], degree: int) -> Curve:
    return Curve(0, 0, point[1] / point[0] ** degree, degree)


def _fit(points: Points, runs: int, usual: int, is_brief: bool) -> Fit:
    if not points or (len(points) > 1 and len({nbytes for _, nbytes in points}) == 1):
        steady = Curve(points[0][1] if points else 0)
        return Fit(steady, steady, steady)
    if len(points) < runs or any(a[1] > b[1] for a, b in itertools.pairwise(points)):
        return _irregular(points, usual)
    if runs == 2:
        return _of_two(*points)
    # A library that changes its algorithm can make a workspace look like any steeper curve.
    curve = _exact(points)
    if curve and not (is_brief and curve.constant and curve.power == 1 and curve.degree > usual):
        return Fit(curve, curve, curve)
    fit = _nearly(points, [usual] if is_brief else POWERS) or _irregular(points, usual)
    return fit._replace(low=Curve(points[-1][1])) if is_brief else fit


def _exact(points: Points) -> Curve | None:
    """Any three points lie on some parabola, so a curve counts only if it could have missed."""
    if (curve := _polynomial(points)) is not None:
        return curve
    # Attention over an image's patches is the square of a polynomial of its side.
    unit = math.gcd(*(nbytes for _, nbytes in points))
    roots = [(size, math.isqrt(nbytes // unit)) for size, nbytes in points]
    if [unit * root**2 for _, root in roots] == [nbytes for _, nbytes in points]:
        return (curve := _polynomial(roots)) and curve._replace(factor=unit, power=2)
    return None


def _polynomial(points: Points) -> Curve | None:
    def slopes(degree: int) -> list[Fraction]:
        return [
            Fraction(y - x, m**degree - n**degree) for (n, x), (m, y) in itertools.pairwise(points)
        ]

    for degree in POWERS:
        if len(set(slopes(degree))) == 1:
            return _through(points[0], points[-1], degree)
    rises = itertools.pairwise(slopes(1))
    bends = {(b - a) / (points[n + 2][0] - points[n][0]) for n, (a, b) in enumerate(rises)}
    (size, nbytes), top = points[0], min(bends)
    linear = slopes(1)[0] - top * (size + points[1][0])
    constant = nbytes - linear * size - top * size**2
    if len(bends) == 1 and top > 0 and (len(points) > 3 or constant == 0):
        return Curve(float(constant), float(linear), float(top))
    return None


def _usual_degree(sizes: Sequence[int], table: Integers) -> int:
    """The power of the size that most growing blocks follow: 1 for a batch, 2 for an image."""
    growing = table[(table[:, 0] > 0) & (table[:, -1] > 1.05 * table[:, 0])]
    degrees = np.log(growing[:, -1] / growing[:, 0]) / math.log(sizes[-1] / sizes[0])
    return max(round(np.median(degrees)), 1) if len(growing) else 1


def _of_two(first: tuple[int, int], last: tuple[int, int]) -> Fit:
    degree = math.log(last[1] / first[1]) / math.log(last[0] / first[0]) - NEARLY
    line, steepest = _through(first, last, 1), min(math.ceil(degree), POWERS[-1])
    return Fit(line, line, _in_proportion(last, steepest) if degree > 1 else line)


def _nearly(points: Points, degrees: Sequence[int]) -> Fit | None:
    first, last = points[0], points[-1]

    def miss(curve: Curve) -> float:
        return max(abs(curve.at(size) - nbytes) - 512 for size, nbytes in points) / last[1]

    likely = min((_through(first, last, degree) for degree in degrees), key=miss)
    if miss(likely) > NEARLY or likely.constant < -first[1] / 2:
        return None
    pairs = [_through(a, b, likely.degree) for a, b in itertools.pairwise(points)]
    low, *_, high = sorted([likely, *pairs], key=lambda curve: curve.top)
    return Fit(low, likely, high)


def _irregular(points: Points, usual: int) -> Fit:
    """Wide bounds for a block that follows no curve, such as a cuDNN workspace."""
    last = points[-1]
    steady, most = Curve(last[1]), _in_proportion(last, usual)
    guesses = [most, *(_through(point, last, usual) for point in points[:-1][-2:])]
    if len(points) == 1:
        guesses = [most._replace(constant=last[1] / 2, top=most.top / 2)]
    likely = sorted(guesses, key=lambda curve: curve.top)[(len(guesses) - 1) // 2]
    likely = sorted([steady, likely, most], key=lambda curve: curve.top)[1]
    return Fit(steady, likely, most._replace(factor=1.25), is_regular=False)
