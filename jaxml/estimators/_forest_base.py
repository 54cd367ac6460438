"""What the four forest estimators share."""

import copy
import dataclasses
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import scipy.sparse
from jaxtyping import Float
from numpy.typing import NDArray
from sklearn.base import is_classifier

from jaxml._compact import CompactTree
from jaxml._grower import MAX_TREES, as_indices, count_draws, count_features, number_groups
from jaxml._host import HeldTrees, Samples, StoredLeaves, drawn_weights, fingerprint
from jaxml._nodes import dense
from jaxml._runtime import local_device, on_own_devices
from jaxml._validation import check_choice, check_number
from jaxml.estimators._base import check_verbose
from jaxml.estimators._fitted import (
    FittedTrees,
    TreeModel,
    predicts_medians,
    record_of,
    set_fitted,
    votes_hard,
)
from jaxml.estimators._growing import Data, TreeBased, check_unconstrained
from jaxml.estimators._out_of_bag import out_of_bag_importances, out_of_bag_results
from jaxml.estimators._trees import (
    DecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from jaxml.forest import Forest


def _with_progress(trees: Iterable[CompactTree], total: int) -> Iterable[CompactTree]:
    from rich.console import Console
    from rich.progress import track

    return track(trees, "Growing trees", total, console=Console(file=sys.stderr))


class _FixedList(list):
    """A list that refuses changes, which would not reach the forest that it came from."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("estimators_ cannot be edited. To add trees, use warm_start=True.")

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


def _read_indices(indices: Any, n_rows: int, n_trees: int) -> NDArray:
    """One sample for each tree, of any lengths, padded with -1."""
    samples = [np.asarray(sample) for sample in indices] if np.iterable(indices) else []
    if len(samples) != n_trees or any(s.ndim != 1 or not (s >= 0).any() for s in samples):
        raise ValueError(
            f"indices must hold a list of row numbers for each of the {n_trees} trees to grow."
        )
    longest = max(map(len, samples))
    padded = [
        np.append(as_indices(s[None], n_rows), np.full(longest - len(s), -1, np.int32))
        for s in samples
    ]
    return np.stack(padded)


@dataclass(eq=False, repr=False)
class BaseForest(TreeBased):
    n_estimators: int = 100
    _: KW_ONLY
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: Any = False
    feature_sampling: str = "split"
    n_jobs: int | None = None
    verbose: int = 0
    warm_start: bool = False
    store_leaves: bool = False

    splitter: ClassVar[str] = "best"
    # Routed groups are meant for the splitter, unless `set_fit_request` asks for them too.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    @on_own_devices
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, indices: Any = None, groups: Any = None
    ) -> Self:
        """Grow the forest.

        Args:
            X: An array, a dataframe or a sparse matrix.
            y: Labels or targets.
            sample_weight: Bootstrap draws are proportional to it. With `indices`, `groups` or
                `bootstrap=False` it weights the rows instead.
            indices: Each tree's own sample of row numbers, such as time blocks.
            groups: A label for each row, such as its patient. Each tree draws whole groups, so
                the out-of-bag results are those of unseen groups.
        """
        warm = check_choice("warm_start", self.warm_start, True, False)
        columns = record_of(self).columns if warm and self.__sklearn_is_fitted__() else None
        return self._fit(self._read(X, y, columns), sample_weight, indices, groups)

    def _fit(self, data: Data, sample_weight: Any, indices: Any = None, groups: Any = None) -> Self:
        n_trees = check_number("n_estimators", self.n_estimators, 1, MAX_TREES, whole=True)
        self._check_choices(indices, groups)
        class_weight = getattr(self, "class_weight", None)
        per_sample = isinstance(class_weight, str) and class_weight == "balanced_subsample"
        weight, _ = self._weights(data, sample_weight, None if per_sample else class_weight)
        settings = self._settings(data, weight, shuffle=True)
        trees, runs, features = self._kept(data, n_trees)

        seed = self._seed(data.table.devices)
        samples = Samples(seed, len(trees), n_trees - len(trees), len(weight))
        samples = dataclasses.replace(
            self._with_draws(samples, weight, indices, groups),
            weight=None if (weight == 1).all() else weight,
            fingerprint=fingerprint(data.X),
            balance=int(data.y.max()) + 1 if per_sample else 0,
        )
        if samples.n_trees:
            grown = data.grow(samples, settings)
            trees += _with_progress(grown, samples.n_trees) if self.verbose else grown
            runs = [*runs, samples]
            features = [*features, *samples.columns(settings.params)]

        model = TreeModel(self, data.record(trees, bags=runs))
        attributes = data.attributes() | {"estimators_features_": features}
        record = model.record
        if self.oob_score:
            found, residuals = out_of_bag_results(model, data, weight)
            attributes, record = (
                attributes | found,
                dataclasses.replace(record, residuals=residuals),
            )
        if self.store_leaves:
            rows = np.flatnonzero(weight)
            stored = StoredLeaves(model.leaves(data.X[rows]), data.y[rows], weight[rows])
            record = dataclasses.replace(record, stored=stored)
        return set_fitted(self, record, **attributes)

    def _check_choices(self, indices: Any, groups: Any) -> None:
        draws = check_choice("bootstrap", self.bootstrap, True, False) and indices is None
        check_verbose(self.verbose)
        votes_hard(self)
        check_choice("store_leaves", self.store_leaves, True, False)
        if groups is not None and not draws:
            raise ValueError(
                "groups needs bootstrap=True and no indices, so that groups are drawn."
            )
        if self.max_samples is not None and not draws:
            raise ValueError("max_samples needs bootstrap=True and no indices. Set it to None.")
        if not callable(self.oob_score):
            check_choice("oob_score", self.oob_score, True, False)
        if self.oob_score and not draws and indices is None:
            raise ValueError(
                "oob_score needs bootstrap=True, because otherwise no row is out of bag."
            )

    def _kept(
        self, data: Data, n_trees: int
    ) -> tuple[list[CompactTree], list[Samples], list[NDArray]]:
        """The trees that a warm start keeps, with their samples and columns."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return [], [], []
        model = TreeModel(self)
        width = data.y.shape[1] if data.classes is None else len(data.classes)
        now, before = (
            [np.asarray(own).tolist() for own in (each if isinstance(each, list) else [each])]
            for each in (data.attributes().get("classes_"), vars(self).get("classes_"))
        )
        if width != model.held.n_values or now != before:
            raise ValueError(
                "With warm_start=True, y must have the same classes or outputs as before."
            )
        if n_trees < len(model.trees):
            raise ValueError(
                f"With warm_start=True, n_estimators must be at least the {len(model.trees)} "
                "trees grown."
            )
        if n_trees == len(model.trees):
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, UserWarning, stacklevel=2)
        trees = [tree.with_categories(data.columns.categories) for tree in model.trees]
        return trees, model.record.bags or [], vars(self)["estimators_features_"]

    def _with_draws(self, samples: Samples, weight: NDArray, indices: Any, groups: Any) -> Samples:
        if indices is not None:
            indices = _read_indices(indices, samples.n_rows, samples.n_trees)
            if not np.append(weight, 0)[indices].any(1).all():
                raise ValueError("Each sample in indices needs a row of positive sample_weight.")
            return dataclasses.replace(samples, indices=indices)
        if not self.bootstrap:
            return samples
        size = int(np.count_nonzero(weight))
        if groups is not None:
            groups, size = number_groups(groups, weight > 0)
        n_draws, _ = count_draws(self.max_samples, size, samples.n_rows)
        return dataclasses.replace(samples, n_draws=int(n_draws), groups=groups)

    @property
    def estimators_samples_(self) -> list[NDArray]:
        """The row numbers that each tree drew."""
        return list(TreeModel(self).samples())

    @property
    def in_bag_counts_(self) -> NDArray:
        """How often each tree drew each training row, of shape (trees, rows)."""
        return np.stack(list(TreeModel(self).counts()))

    @property
    def model_(self) -> Forest:
        """The forest for the functions of `jaxml.forest`."""
        return Forest(TreeModel(self).held.on(local_device(self.device)))

    @property
    def estimator(self) -> DecisionTree:
        """An unfitted tree of the kind that this forest grows."""
        kinds = (
            (DecisionTreeRegressor, DecisionTreeClassifier),
            (ExtraTreeRegressor, ExtraTreeClassifier),
        )
        return kinds[self.splitter == "random"][is_classifier(self)]()

    @property
    def estimator_(self) -> DecisionTree:
        """An unfitted tree with this forest's rules."""
        record_of(self)
        kind = type(self.estimator)
        names = set(kind().get_params()) - {"class_weight", "random_state"}
        return kind(**{name: getattr(self, name) for name in names if hasattr(self, name)})

    @property
    def estimators_(self) -> list[DecisionTree]:
        """The trees. As in scikit-learn, a classifier's predict places in `classes_`."""
        model = TreeModel(self)
        return model.held.cached("estimators", lambda: _FixedList(self._estimators(model)))

    def _estimators(self, model: TreeModel) -> Iterator[DecisionTree]:
        shared = {k: v for k, v in vars(self).items() if k in ("n_outputs_", "n_classes_")}
        if model.outputs:
            shared["classes_"] = [np.arange(n, dtype=np.float64) for n in shared["n_classes_"]]
        elif "n_classes_" in shared:
            shared["classes_"] = np.arange(shared["n_classes_"], dtype=np.float64)
        shared["max_features_"] = count_features(self.max_features, len(model.columns.usable))
        template = self.estimator_
        for tree in model.trees:
            record = FittedTrees(model.columns, HeldTrees([tree]), in_forest=True)
            yield set_fitted(copy.copy(template), record, **shared)

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: int) -> DecisionTree:
        return self.estimators_[index]

    def __bool__(self) -> bool:
        return True

    def apply(self, X: Any) -> NDArray:
        """The leaf that each row reaches in each tree, of shape (rows, trees)."""
        model = TreeModel(self)
        return model.leaves(model.encode(X)).T.astype(np.intp)

    def decision_path(self, X: Any) -> tuple[scipy.sparse.csr_matrix, NDArray]:
        """Which nodes each row passes, and where each tree's nodes start among the columns."""
        paths = list(map(CompactTree.decision_path, TreeModel(self).trees, self.apply(X).T))
        starts = np.cumsum([0, *(path.shape[1] for path in paths)])
        return scipy.sparse.hstack(paths).tocsr(), starts

    def _tree_values(self, X: Any) -> Float[NDArray, "trees rows outputs"]:
        pairs = zip(TreeModel(self).trees, self.apply(X).T, strict=True)
        return np.array([dense(tree.value)[leaves] for tree, leaves in pairs])

    def forest_weights(self, X: Any) -> scipy.sparse.csr_array:
        """Each training row's part in each prediction, of shape (rows, training rows).

        The product with the targets, or with the classes' flags, is the prediction. Needs
        `store_leaves=True`.
        """
        model = TreeModel(self)
        X, stored = model.encode(X), model.stored("forest_weights")
        check_unconstrained(self, model.columns, "forest_weights")
        if votes_hard(self) or predicts_medians(self):
            raise ValueError(
                "forest_weights needs a forest that predicts means, which voting='hard' and "
                "criterion='absolute_error' do not. Refit without that."
            )
        model.counts()  # All the trees must have drawn from one table.
        return drawn_weights(stored, model.record.bags or [], model.leaves(X))

    def oob_permutation_importance(self, X: Any, y: Any, *, random_state: Any = 0) -> NDArray:
        """How much each tree's out-of-bag score falls, on average, when a column is shuffled.

        `X` and `y` are the training rows. The score is accuracy or R². Unlike
        `feature_importances_`, this does not favour columns with many values.
        """
        return out_of_bag_importances(TreeModel(self), X, y, random_state)
