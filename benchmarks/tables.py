"""The tables to measure on: generated ones, and any folder of CSV files."""

import pickle
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import train_test_split


@dataclass(frozen=True)
class Table:
    """Stored on disk, so that each library's process loads the very same float32 arrays."""

    name: str
    path: Path
    n_rows: int
    n_features: int
    n_classes: int
    """Zero for regression."""

    def load(self) -> list[np.ndarray]:
        """X_train, X_test, y_train, y_test."""
        return pickle.loads(self.path.read_bytes())


class Tables:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._made: dict[str, Table] = {}

    def store(self, name: str, X: Any, y: np.ndarray, dtype: Any = np.float32) -> Table:
        parts = train_test_split(X.astype(dtype), y, test_size=1 / 6, random_state=0)
        path = Path(self._folder.name) / f"{len(self._made)}.pickle"
        path.write_bytes(pickle.dumps(parts))
        n_classes = 0 if y.dtype.kind == "f" else int(y.max()) + 1
        self._made[name] = Table(name, path, *parts[0].shape, n_classes)
        return self._made[name]

    def generated(self, n_rows: int, kind: str = "synthetic") -> Table:
        """`n_rows` training rows of 28 continuous columns. "rare" has 0.1% positives."""
        name, size = f"{kind} {n_rows:,} x 28", n_rows * 6 // 5
        if name in self._made:
            return self._made[name]
        if kind == "friedman":
            return self.store(name, *make_friedman1(size, 28, noise=1.0, random_state=0))
        noise = {"weights": [0.999], "flip_y": 0} if kind == "rare" else {"flip_y": 0.05}
        return self.store(
            name, *make_classification(size, 28, n_informative=14, random_state=0, **noise)
        )

    def from_file(self, path: Path) -> Table:
        """The last column is the target. Text becomes flags and gaps the median, for all alike."""
        import pandas as pd

        name = path.name.split(".")[0]
        if name in self._made:
            return self._made[name]
        frame = pd.read_csv(path)
        X, y = pd.get_dummies(frame.iloc[:, :-1]).astype(np.float32), frame.iloc[:, -1]
        regression = pd.api.types.is_numeric_dtype(y) and y.nunique() > 26
        targets = y.to_numpy(float) if regression else pd.factorize(y)[0]
        return self.store(name, X.fillna(X.median()).to_numpy(), targets)
