"""What a model remembers about its file, so that later files are read the same way."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jaxml._data import Frame, Values
from jaxml.cli._reading import Table

_MOST_ONE_HOT_CELLS = 2**29


@dataclass(frozen=True)
class Recipe:
    """Stored in the model file as a dict."""

    target: str | None
    kinds: dict[str, str]
    """"number", "date" or "category" for each column, in order."""
    levels: dict[str, tuple[Any, ...]]
    fill: dict[str, float] | None = None
    """For a model that needs plain numbers, the median that stands in for a missing value."""

    @classmethod
    def learn(cls, X: Frame, target: str, fill: bool) -> "Recipe":
        levels = {v.name: v.levels() for v in X.columns if v.kind == "category"}
        known = {v.name: v.array[~np.isnan(v.array)] for v in X.columns if v.name not in levels}
        medians = {
            name: float(np.median(array)) if len(array) else 0.0 for name, array in known.items()
        }
        return cls(target, {v.name: v.kind for v in X.columns}, levels, medians if fill else None)

    @classmethod
    def of(cls, model: Any, table: Table | None = None) -> "Recipe":
        """The model's own, or for one saved from Python, one that follows from its columns."""
        if "_recipe" in vars(model):
            return cls(**model._recipe)
        columns = model._columns
        names = columns.names or (table.names[: columns.n_features] if table else ())
        if table and not columns.names and len(table.names) - columns.n_features not in (0, 1):
            raise ValueError(
                f"The model has {columns.n_features} columns without names, so {table.path} "
                "must have just those, in order, and at most a target after them."
            )
        kinds = dict.fromkeys(columns.dates, "date") | dict.fromkeys(
            [*columns.levels, *columns.left_out], "category"
        )
        levels = {
            name: columns.levels.get(j, ())
            for j, name in enumerate(names)
            if kinds.get(j) == "category"
        }
        return cls(None, {name: kinds.get(j, "number") for j, name in enumerate(names)}, levels)

    def attach_to(self, model: Any) -> None:
        model._recipe = asdict(self)

    def read(self, table: Table) -> Frame:
        """The model's columns, by name. Others are ignored."""
        columns = []
        for name, kind in self.kinds.items():
            array = (
                as_known(table.words(name), self.levels[name])
                if kind == "category"
                else table.numbers(name, kind)
            )
            columns.append(Values(name, kind, array))  # type: ignore[arg-type]
        return self.prepare(Frame(columns))

    def prepare(self, X: Frame) -> Frame:
        return X if self.fill is None else self.one_hot(X)

    def one_hot(self, X: Frame) -> Frame:
        """A column of flags for each level, with none set for a missing or unseen one."""
        if len(X.columns[0].array) * sum(map(len, self.levels.values())) > _MOST_ONE_HOT_CELLS:
            raise ValueError(
                "The categorical columns have too many levels to encode as flags. Drop the largest."
            )
        columns = []
        for name, kind, array in X.columns:
            if kind == "category":
                codes = Values(name, kind, array).codes(self.levels[name])
                columns += [
                    Values(f"{name}={v}", "number", codes == i)
                    for i, v in enumerate(self.levels[name])
                ]
            else:
                filled = (
                    array
                    if self.fill is None
                    else np.where(np.isnan(array), self.fill[name], array)
                )
                columns.append(Values(name, "number", filled))
        return Frame(columns)


def as_known(words: Any, known: Any) -> Any:
    """Each word as the level or label that it spells, such as 2 for "2.0". Others are kept."""
    by_word = {str(value): value for value in known}
    by_number = {value: value for value in known if isinstance(value, int | float)}

    def match(word: str | None) -> Any:
        if word is None or word in by_word or not by_number:
            return by_word.get(word, word)  # type: ignore[arg-type]
        try:
            return by_number.get(float({"true": "1", "false": "0"}.get(word.lower(), word)), word)
        except ValueError:
            return word

    matched = {word: match(word) for word in set(words.tolist())}
    return np.fromiter(map(matched.get, words.tolist()), object, len(words))
