"""Picks the figures to print from alternating runs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Runs = TypeVar("Runs")


def with_median_ratio(rounds: Sequence[Runs], ratio: Callable[[Runs], float]) -> Runs:
    """All printed times come from this one round, since only runs that follow each other compare."""
    return sorted(rounds, key=ratio)[(len(rounds) - 1) // 2]
