"""Percentiles and a histogram of counted numbers."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

_MAX_BIN_COUNT = 40
DURATION_STEPS = (1, 2, 5, 10, 15, 30, *(60 * n for n in (1, 2, 5, 10, 15, 30)))
DURATION_STEPS += (*(3600 * n for n in (1, 2, 3, 6, 12)), *(86400 * n for n in (1, 2, 7)))
SIZE_STEPS = tuple(2**power for power in range(40))
CPU_STEPS = tuple(2**power for power in range(-4, 10))
COUNT_STEPS = tuple(digit * 10**power for power in range(12) for digit in (1, 2, 5))


@dataclass(frozen=True, slots=True)
class Distribution:
    """Percentiles are by nearest rank. `bins` are counts from 0 up, and each includes its upper bound."""

    count: int
    min: float
    median: float
    p95: float
    max: float
    bin_width: float
    bins: list[int]


def compute_distribution(
    counts: Mapping[float, int], steps: Sequence[float], min_range: float = 0
) -> Distribution | None:
    """Return the distribution of the values in `counts`, or None if there are none.

    The bins are one of `steps` wide, and reach at least `min_range`.
    """
    if not (values := sorted(counts)):
        return None
    ranks = [0, *accumulate(map(counts.__getitem__, values))]  # how many values precede each
    total, limit = ranks[-1], max(values[-1], min_range, 0)
    width = choose_step(limit / _MAX_BIN_COUNT, steps)
    inner_ranks = (ranks[bisect_right(values, width * n)] for n in range(1, math.ceil(limit / width)))
    bins = [stop - start for start, stop in pairwise([0, *inner_ranks, total])]
    median, p95 = (values[bisect_left(ranks, total * percent / 100) - 1] for percent in (50, 95))
    return Distribution(total, values[0], median, p95, values[-1], width, bins)


def choose_step(min_step: float, steps: Sequence[float]) -> float:
    """Return the smallest of `steps`, or else a multiple of the largest, that is at least `min_step`."""
    return next((step for step in steps if step >= min_step), 0) or steps[-1] * math.ceil(
        min_step / steps[-1]
    )
