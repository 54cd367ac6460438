"""Choosing how many trees each kind of forest gets, by their out-of-bag predictions.

The blend is one forest: a kind's weight is its number of trees. All kinds first grow a few. Those
predictions are noisy, but the trees' own variance says by how much. So the loss of any larger blend
can be foreseen, and further trees go where they lower it most.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from numpy.typing import NDArray

from jaxml._compact import CompactTree, leaf_table
from jaxml._data import choose_smoothing, hold_out
from jaxml._host import HeldTrees, Samples
from jaxml._nodes import dense
from jaxml._runtime import in_threads, local_device
from jaxml.estimators._fitted import count_threads
from jaxml.estimators._growing import Data
from jaxml.estimators._trees import DecisionTreeClassifier, DecisionTreeRegressor

_FIRST_TREES = 16
_NUMBERS_PER_KIND = 2**12
"""Each kind numbers its trees apart, so that all draw different samples."""
_MOST_TREES = 500
CORRECTING_TREES = 80
_FEW_OUTPUTS = 8
_MOST_JUDGED_SHARES = 2**22
_LEAST_TO_CALIBRATE = 30
_DOUBT_IN_ROWS = 10.0


class Effort(NamedTuple):
    n_trees: int
    """The whole blend costs as much as this many trees of the default forest."""
    doubt: float
    """A blend that leans on one kind pays this share of its loss, plus `_DOUBT_IN_ROWS` over the
    number of rows. Calibration gains most from a varied blend, and few rows may favour a kind by
    chance."""


_FOR_CLASSES, _FOR_NUMBERS = Effort(340, 0.12), Effort(240, 1.0)


class TreeKind(NamedTuple):
    splitter: str
    max_features: int
    min_samples_leaf: int

    def cost(self) -> float:
        """Roughly in proportion to the time of a tree."""
        return (9 + self.max_features) * (1.0 if self.min_samples_leaf == 1 else 0.75)


def kinds_for(n_features: int, classes: bool) -> list[TreeKind]:
    """The first is the default forest. On a wide table, none costs many times as much."""
    root = max(int(math.sqrt(n_features)), 1)

    def share(part: float) -> int:
        return max(min(int(part * n_features), 5 * root if classes else n_features), root)

    return [
        TreeKind("best", root if classes else n_features, 1),
        TreeKind("best", share(0.5) if classes else share(0.33), 1),
        TreeKind("best", share(0.4), 8),
        TreeKind("random", root, 1),
        TreeKind("random", share(0.7), 1),
        TreeKind("random", share(1.0), 4),
    ]


def correcting_kind(n_features: int) -> TreeKind:
    """Of the forest that learns what a regression blend leaves."""
    return TreeKind("best", max(n_features // 2, 1), 5)


def foreseen_work(kinds: list[TreeKind], corrects: bool) -> float:
    """The most that the costs of all the trees come to."""
    correction = CORRECTING_TREES * correcting_kind(kinds[0].max_features).cost()
    effort = _FOR_NUMBERS if corrects else _FOR_CLASSES
    return effort.n_trees * kinds[0].cost() + corrects * correction


class BagSums(NamedTuple):
    """For each judged row, over the trees that did not draw it."""

    n_trees: Float[NDArray, " rows"]
    values: Float[NDArray, "rows outputs"]
    squares: Float[NDArray, " rows"]
    impurities: Float[NDArray, " rows"]

    def plus(self, other: "BagSums") -> "BagSums":
        return BagSums._make(map(np.add, self, other))

    @property
    def mean(self) -> Float[NDArray, "rows outputs"]:
        return self.values / np.maximum(self.n_trees, 1)[:, None]

    @property
    def variance(self) -> Float[NDArray, " rows"]:
        """Of one tree's prediction, summed over the outputs."""
        excess = self.squares - self.n_trees * (self.mean**2).sum(1)
        return np.maximum(excess, 0) / np.maximum(self.n_trees - 1, 1)


def out_of_bag_sums(trees: Sequence[CompactTree], leaves: NDArray, is_out: NDArray) -> BagSums:
    """`leaves` and `is_out` have the shape (trees, rows)."""
    firsts = np.cumsum([0, *(len(tree.left) for tree in trees)])
    n_trees, nodes = is_out.sum(0), (leaves + firsts[:-1, None]).T[is_out.T]
    starts = np.append(0, n_trees.cumsum())
    reached = scipy.sparse.csr_array(
        (np.ones(len(nodes)), nodes, starts), (len(n_trees), firsts[-1])
    )
    impurities = np.concatenate([tree.impurity for tree in trees])
    if trees[0].value.shape[1] <= _FEW_OUTPUTS:
        values = np.concatenate([dense(tree.value) for tree in trees])
        totals, squares = reached @ values, np.einsum("nc,nc->n", values, values)
    else:
        table = leaf_table(trees)
        totals, squares = (reached @ table).toarray(), table.power(2).sum(1)
    return BagSums(1.0 * n_trees, totals, reached @ squares, reached @ impurities)


class Member:
    """The trees of one kind so far."""

    def __init__(self, kind: TreeKind, number: int) -> None:
        self.kind, self.first, self.trees = kind, number * _NUMBERS_PER_KIND, list[CompactTree]()
        self.sums: Any = None

    def grow_to(self, n_trees: int, grow: "Grow") -> None:
        if n_trees > len(self.trees):
            trees, sums = grow(self.kind, self.first + len(self.trees), n_trees - len(self.trees))
            self.trees, self.sums = self.trees + trees, self.sums.plus(sums) if self.sums else sums


Grow = Callable[[TreeKind, int, int], tuple[list[CompactTree], BagSums]]
"""From a kind, the number of its next tree and how many to grow."""


def _best_sizes(
    members: list[Member],
    least: NDArray,
    budget: float,
    effort: Effort,
    wanted: NDArray,
    weight: NDArray,
) -> Int[NDArray, " members"]:
    """Add one tree after another, each of the kind that lowers the foreseen loss most."""
    rows = np.flatnonzero(np.min([m.sums.n_trees for m in members], 0) * (weight > 0) > 1)
    share = weight[rows] / (weight[rows].sum() or 1)
    errors = np.stack([(m.sums.mean - wanted)[rows] * np.sqrt(share)[:, None] for m in members])
    products = np.einsum("krc,lrc->kl", errors, errors)
    variance = np.array([m.sums.variance[rows] * share for m in members])
    noise = (variance / [m.sums.n_trees[rows] for m in members]).sum(1)
    products -= np.diag(noise)
    doubt = (effort.doubt + _DOUBT_IN_ROWS * (share**2).sum()) * np.abs(products.diagonal()).mean()
    # If nothing can be told, the doubt alone decides, and spreads the trees evenly.
    products += np.eye(len(members)) * (doubt or 1.0)

    sizes, costs = least.copy(), np.array([m.kind.cost() for m in members])
    while sizes @ costs < budget and sizes.sum() < _MOST_TREES:
        options = (sizes + np.eye(len(sizes))) / (sizes.sum() + 1)
        loss = np.einsum("ok,kl,ol->o", options, products, options)
        sizes[np.argmin(loss + options @ variance.sum(1) / effort.n_trees)] += 1
    return sizes


def blend(kinds: list[TreeKind], grow: Grow, wanted: NDArray, weight: NDArray) -> list[Member]:
    """`wanted` and `weight` are those of the judged rows."""
    effort = _FOR_CLASSES if wanted.dtype == bool else _FOR_NUMBERS
    members, budget = list(map(Member, kinds, itertools.count())), effort.n_trees * kinds[0].cost()
    for member in members:
        member.grow_to(_FIRST_TREES, grow)
    spent = _FIRST_TREES * sum(kind.cost() for kind in kinds)
    sizes = _best_sizes(
        members, np.zeros(len(members), int), budget - spent, effort, wanted, weight
    )
    members = [m for m, size in zip(members, sizes, strict=True) if 2 * size >= _FIRST_TREES]
    budget -= spent - _FIRST_TREES * sum(m.kind.cost() for m in members)
    sizes = _best_sizes(
        members, np.full(len(members), _FIRST_TREES), budget, effort, wanted, weight
    )
    for member, size in zip(members, sizes.tolist(), strict=True):
        member.grow_to(size, grow)
    return members


class KindGrower:
    """Grows trees of any kind on one ranked table, and judges them on some of its rows."""

    def __init__(self, owner: Any, data: Data, samples: Samples, report: Any) -> None:
        self.owner, self.data, self.samples, self.report = owner, data, samples, report
        self.weight = np.ones(samples.n_rows) if samples.weight is None else samples.weight
        self.smoothing = choose_smoothing(data.X, data.columns, data.y, self.weight)
        self.rows = np.flatnonzero(self.weight)
        if data.classes is not None and len(self.rows) * len(data.classes) > _MOST_JUDGED_SHARES:
            share = _MOST_JUDGED_SHARES / len(data.classes) / len(self.rows)
            self.rows = np.flatnonzero(hold_out(data.y, self.weight, share, samples.seed))
        self.judged = data.X if len(self.rows) == samples.n_rows else data.X[self.rows]

    def __call__(
        self, kind: TreeKind, first: int, n_trees: int
    ) -> tuple[list[CompactTree], BagSums]:
        data, n_threads = self.data, count_threads(self.owner)
        family = DecisionTreeRegressor if data.classes is None else DecisionTreeClassifier
        rules = family(**kind._asdict(), level_smoothing=self.smoothing)
        samples = replace(self.samples, first=first, n_trees=n_trees)
        trees = []
        for tree in data.grow(samples, rules._settings(data, self.weight, shuffle=True)):
            trees.append(tree)
            self.report(kind.cost())
        device = local_device(self.owner.device, self.judged)

        def judge(numbers: range) -> BagSums:
            own = replace(samples, first=first + numbers.start, n_trees=len(numbers))
            is_out = np.array(
                [np.bincount(drawn, minlength=own.n_rows)[self.rows] == 0 for drawn in own]
            )
            part = HeldTrees(trees[numbers.start : numbers.stop])
            return out_of_bag_sums(part.compact, part.leaves(self.judged, device, 1), is_out)

        # The parts do not follow the threads, so neither does the rounding of their sums.
        size = max(n_trees // 4, 2**17 // len(self.rows))
        step = max(min(size, 2**22 // len(self.rows)), 1)
        parts = (range(n_trees)[start : start + step] for start in range(0, n_trees, step))
        return trees, functools.reduce(BagSums.plus, in_threads(n_threads, judge, parts))


class Blend(NamedTuple):
    """A blend, and the judged rows that have been out of its bag."""

    members: list[Member]
    sums: BagSums
    rows: Int[NDArray, " rows"]
    weight: Float[NDArray, " rows"]

    @classmethod
    def grown(cls, grower: KindGrower, kinds: list[TreeKind], wanted: NDArray) -> "Blend":
        members = blend(kinds, grower, wanted, grower.weight[grower.rows])
        sums = functools.reduce(BagSums.plus, (member.sums for member in members))
        rows = grower.rows[sums.n_trees > 0]
        sums = BagSums._make(field[sums.n_trees > 0] for field in sums)
        return cls(members, sums, rows, grower.weight[rows])

    @property
    def trees(self) -> list[CompactTree]:
        return [tree for member in self.members for tree in member.trees]

    @property
    def may_calibrate(self) -> bool:
        """Whether the rows, by their weights, count as enough."""
        return bool(self.weight.sum() ** 2 > _LEAST_TO_CALIBRATE * (self.weight**2).sum())

    def mean(self, values: NDArray) -> float:
        return float((self.weight * values).sum() / self.weight.sum()) if len(values) else np.nan

    def median(self, values: NDArray) -> float:
        return float(np.quantile(values, 0.5, weights=self.weight, method="inverted_cdf"))

    def by_row(self, values: NDArray, n_rows: int) -> NDArray:
        """For all the table's rows, with NaN for the others."""
        table = np.full((n_rows, *values.shape[1:]), np.nan)
        table[self.rows] = values
        return table

    def described(self) -> list[dict[str, Any]]:
        members = sorted(self.members, key=lambda member: -len(member.trees))
        return [{"n_estimators": len(m.trees), **m.kind._asdict()} for m in members]
