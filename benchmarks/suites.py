"""What is measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import shapes
from benchmarks.contenders import MODULES
from benchmarks.race import Entry, Race
from benchmarks.tables import Table, Tables

NAMES = (
    "forest",
    "regression",
    "predict",
    "tree",
    "scaling",
    "shapes",
    "logistic",
    "sweep",
    "criterion",
    "startup",
)
PEERS = ("intelex", "ydf")
QUICK = ("forest", "regression", "logistic")
GRID = {"max_depth": [2, 4, 8, 12, 16, None], "n_estimators": [10, 25, 50, 100]}


def both(**parameters: Any) -> list[Entry]:
    return [Entry(library, library, parameters) for library in ("scikit-learn", "jaxml")]


@dataclass
class Suites:
    """Each suite runs on the `files` that suit it, or without any on generated data."""

    tables: Tables
    files: list[Path]
    threads: int
    quick: bool
    peers: Sequence[str]

    def _tables(self, classes: bool, n_rows: int) -> list[Table]:
        if not self.files:
            return [
                self.tables.generated(
                    n_rows // 4 if self.quick else n_rows, "synthetic" if classes else "friedman"
                )
            ]
        return [
            table
            for table in map(self.tables.from_file, self.files)
            if bool(table.n_classes) == classes
        ]

    def _forest(
        self, suite: str, table: Table, n_trees: int, peers: Sequence[str] = (), **more: Any
    ) -> Race:
        name = "RandomForestClassifier" if table.n_classes else "RandomForestRegressor"
        entries = both(n_estimators=n_trees, n_jobs=self.threads)
        if peers:
            entries += [Entry(p, p, entries[0].parameters) for p in peers if find_spec(MODULES[p])]
        return Race(suite, f"{table.name}, {n_trees} trees", table, name, entries, **more)

    def forest(self) -> Iterator[Race]:
        extra = [self.tables.generated(100_000)] if self.files else []
        for table in [*extra, *self._tables(True, 100_000)]:
            yield self._forest(
                "forest",
                table,
                100 if table.n_rows < 50_000 else 20,
                self.peers,
                repeats=2,
                once=("ydf",),
            )

    def regression(self) -> Iterator[Race]:
        for table in self._tables(False, 20_000):
            yield self._forest("regression", table, 20, repeats=2)

    def predict(self) -> Iterator[Race]:
        for table in self._tables(True, 20_000):
            yield self._forest("predict", table, 100, repeats=0, predict_rows=100_000)

    def tree(self) -> Iterator[Race]:
        table = self.tables.generated(100_000)
        yield Race("tree", table.name, table, "DecisionTreeClassifier", both(), repeats=2)

    def scaling(self) -> Iterator[Race]:
        for table in self.tables.generated(100_000), self.tables.generated(1_000_000):
            yield self._forest("scaling", table, 2 * self.threads, repeats=1)
        yield self._forest("scaling", self.tables.generated(100_000, "rare"), 10, repeats=1)

    def shapes(self) -> Iterator[Race]:
        return shapes.races(self.tables, self.threads)

    def logistic(self) -> Iterator[Race]:
        for table in self._tables(True, 100_000):
            steps = {"max_iter": 2000}
            entries = [
                Entry("scikit-learn", "scikit-learn", steps | {"solver": "lbfgs"}),
                Entry("jaxml", "jaxml", steps),
            ]
            entries.append(Entry("jaxml, float64", "jaxml", steps | {"dtype": "float64"}))
            # NumPy and SciPy each bring a pool of threads, and the two can get in each other's way.
            one = steps | {"blas_threads": 1}
            entries.append(Entry("scikit-learn, one thread", "scikit-learn", one))
            # The full Hessian of a larger problem takes minutes for each step.
            newton = ["newton-cg"] + ["newton-cholesky"] * (
                table.n_classes * table.n_features < 2000
            )
            entries += [
                Entry(f"scikit-learn, {name}", "scikit-learn", steps | {"solver": name})
                for name in newton
            ]
            repeats = 3 if table.n_rows * table.n_features < 10**6 else 1
            yield Race(
                "logistic",
                table.name,
                table,
                "LogisticRegression",
                entries,
                repeats,
                once=("scikit-learn",) * (repeats == 1),
            )

    def sweep(self) -> Iterator[Race]:
        for table in self._tables(True, 8_000):
            entries = both(grid=GRID, n_jobs=self.threads)
            yield Race("sweep", table.name, table, "RandomForestClassifier", entries, repeats=0)

    def criterion(self) -> Iterator[Race]:
        for table in self._tables(True, 8_000):
            forest = {"n_estimators": 100, "n_jobs": self.threads}
            entries = [
                Entry("built-in Gini", "jaxml", forest),
                Entry("from_impurity", "jaxml", forest | {"criterion": "python"}),
            ]
            yield Race("criterion", table.name, table, "RandomForestClassifier", entries)

    def startup(self) -> Iterator[Race]:
        iris = self.tables.from_file(Path(__file__).parent.parent / "data" / "iris.csv")
        yield self._forest("startup", iris, 100, predict_rows=150)
