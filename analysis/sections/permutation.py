"""Whether a ratio of sums differs between two sets of sessions by more than chance."""

import random
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import polars as pl

FEWEST_SESSIONS = 5  # on each side; with fewer there are too few ways to deal them out
LEVEL = 0.05
_DEALS = 999
_MOST_GROUPS = 250
_SEED = 1
_ROUNDING = 1e-6  # as a share of the ratio: less than this is the noise of floating point

_PART, _WHOLE = pl.col("part"), pl.col("whole")
_MOMENTS = {
    "part": _PART,
    "whole": _WHOLE,
    "part_part": _PART * _PART,
    "part_whole": _PART * _WHOLE,
    "whole_whole": _WHOLE * _WHOLE,
}


class Chance(NamedTuple):
    p_value: float
    margin: float  # the difference, give or take this, is its 95% interval


def permutation_test(one: pl.DataFrame, other: pl.DataFrame) -> Chance | None:
    """A seeded, two-sided test of sum(part) / sum(whole), with a row for each session.

    Each deal's difference is measured in its own standard errors, so that sides of unlike size
    and spread are not taken for unlike ratios. The margin comes from the same deals, so the
    interval leaves out zero exactly when the test finds a difference.
    """
    few, many = sorted((one, other), key=len)
    if few.height < FEWEST_SESSIONS:
        return None
    if not (few["part"].sum() or many["part"].sum()):
        return Chance(1.0, 0.0)
    few, many = (_pooled(side, ceil(few.height / _MOST_GROUPS)) for side in (few, many))
    groups = pl.concat([few, many]).select(**_MOMENTS)
    dealt = pl.all().gather(_deals(few.height, groups.height)).reshape((-1, few.height)).arr.sum()
    total = groups.sum().row(0, named=True)
    ratio, variance = _estimate({name: pl.col(name) for name in total})
    rest_ratio, rest_variance = _estimate({name: total[name] - pl.col(name) for name in total})
    error = (variance + rest_variance).sqrt() + _ROUNDING * total["part"] / total["whole"]
    deals = groups.select(dealt).select(error=error, size=(ratio - rest_ratio).abs() / error)

    real_error, real_size = deals.row(0)
    sizes = deals["size"].sort(descending=True)
    # A deal that ties with the real one, but for rounding, must count as a tie.
    sizes = sizes * (1 + _ROUNDING) + _ROUNDING
    as_large = int((sizes >= real_size).sum())
    return Chance(as_large / len(sizes), sizes[int(LEVEL * len(sizes))] * real_error)


def _pooled(sessions: pl.DataFrame, size: int) -> pl.DataFrame:
    """Random groups of `size` sessions can be dealt as single ones can, and bound the work."""
    sessions = sessions.select("part", "whole").cast(pl.Float64)
    if size == 1:
        return sessions
    group = pl.int_range(pl.len()).shuffle(_SEED) % (sessions.height // size)
    return sessions.group_by(group=group).agg(pl.all().sum()).sort("group").drop("group")


@lru_cache(maxsize=4)
def _deals(hand: int, deck: int) -> pl.Series:
    """The rows of the smaller side, deal after deal. The first deal is the real one."""
    rng = random.Random(_SEED)
    rows = [row for _ in range(_DEALS) for row in rng.sample(range(deck), hand)]
    return pl.Series([*range(hand), *rows], dtype=pl.UInt32)


def _estimate(sums: dict[str, pl.Expr]) -> tuple[pl.Expr, pl.Expr]:
    """A ratio and its variance, from the sum of (part - ratio * whole) squared."""
    ratio = sums["part"] / sums["whole"]
    squares = sums["part_part"] - 2 * ratio * sums["part_whole"] + ratio**2 * sums["whole_whole"]
    return ratio, squares.clip(0) / sums["whole"] ** 2
