"""Breaking a tied vote."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import NDArray


def first_seen_winner(
    shares: Float[NDArray, "rows classes"],
    votes_on: Callable[[NDArray], Int[NDArray, "trees rows"]],
) -> Int[NDArray, " rows"]:
    """The class of the largest share. A tie goes to the earliest vote for one of the tied."""
    best, tied = shares.argmax(1), shares == shares.max(1, keepdims=True)
    rows = np.flatnonzero(tied.sum(1) > 1)
    if len(rows):
        votes = votes_on(rows)
        counted = tied[rows, votes]
        earliest = votes[counted.argmax(0), np.arange(len(rows))]
        best[rows] = np.where(counted.any(0), earliest, best[rows])
    return best
