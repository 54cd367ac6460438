"""The few sizes to which tables are padded, so that they share their programs."""

import operator
from functools import partial
from typing import Any, NamedTuple

from jaxml._runtime import round_up

_SPARE_WORK = 2**21
"""About a millisecond of each step, which padding may waste on a small table."""
_WORK_AT_ONCE = 2**28


class Sizes(NamedTuple):
    rows: int
    features: int
    classes: int

    @property
    def work(self) -> int:
        """Multiplications in a step, with its exponentials."""
        return self.rows * (self.features + 16) * (1 if self.classes == 2 else self.classes)

    @property
    def work_with_blocks(self) -> int:
        """And with its share of the preconditioner."""
        cells = min(self.rows, 2048) * self.features**2 // 32
        return self.work + cells * (1 if self.classes == 2 else self.classes)

    @property
    def is_small(self) -> bool:
        return self.work_with_blocks <= _SPARE_WORK

    @property
    def is_narrow(self) -> bool:
        return self.features <= _SMALLEST.features


_SMALLEST = Sizes(1024, 32, 4)


def _power_of_four(n: int, least: int) -> int:
    return least if n <= least else _power_of_four(n, 4 * least)


def padded_sizes(sizes: Sizes) -> Sizes:
    """From the coarsest scale that wastes little.

    Two classes have a program of their own, except at the smallest size.
    """
    if all(map(operator.le, sizes, _SMALLEST)):
        return _SMALLEST
    scales: list[Any] = [(_power_of_four, _SMALLEST)]
    scales += [(partial(round_up, steps=steps), (64, 8, 3)) for steps in (1, 2, 4, 8, 16)]
    for scale, least in scales:
        padded = Sizes(*map(scale, sizes, least))
        padded = padded._replace(classes=2) if sizes.classes == 2 else padded
        costs = (sizes.work, padded.work), (sizes.work_with_blocks, padded.work_with_blocks)
        if all(
            more - needed <= max(_SPARE_WORK - needed // 4, needed // 8) for needed, more in costs
        ):
            break
    return padded


def steps_in_a_slice(work: int) -> int:
    return max(_WORK_AT_ONCE // max(work, _SPARE_WORK), 1)
