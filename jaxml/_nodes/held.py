"""The trees of a fitted estimator."""

import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._nodes.compact import stack
from jaxml._nodes.host_routes import host_routes
from jaxml._nodes.importances import importances_of, normalised
from jaxml._nodes.packed import pack_trees, unpack_trees
from jaxml._nodes.routes import Routes
from jaxml._nodes.shap_host import shap_on_host
from jaxml._nodes.shap_paths import shap_on_device
from jaxml._nodes.sparse import compacted, dense, expanded
from jaxml._nodes.table import Tree
from jaxml._nodes.walk_device import DeviceWalk
from jaxml._nodes.walk_host import walk_on_host
from jaxml._runtime import form_for, memory_errors, on_host, on_own_devices

_LEAVES_AT_ONCE = 2**24


class HeldTrees:
    """Compact trees in NumPy, which any device can use, and whatever is derived from them."""

    def __init__(self, trees: list[Tree]) -> None:
        self.compact = [compacted(tree) for tree in trees]
        self.classifier, self.n_values = trees[0].classifier, trees[0].value.shape[1]
        self.cache: dict[Any, Any] = {}

    @classmethod
    def of(cls, trees: list[Tree]) -> "HeldTrees":
        """Pickles of format version 1 call this."""
        return cls(trees)

    @classmethod
    def unpacked(cls, packed: dict[str, Any]) -> "HeldTrees":
        """Later pickles call this."""
        return cls(unpack_trees(**packed))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.unpacked, (pack_trees(self.compact),)

    def __len__(self) -> int:
        return len(self.compact)

    def __iter__(self) -> Iterator[Tree]:
        return map(expanded, self.compact)

    def part(self, start: int, stop: int) -> "HeldTrees":
        return HeldTrees(self.compact[start:stop])

    def _cached(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.cache:
            self.cache[key] = on_own_devices(make)()
        return self.cache[key]

    def on(self, device: jax.Device) -> Tree:
        """The trees, stacked."""
        return self._cached(device, lambda: jax.device_put(stack(self.compact), device))

    def importances(self) -> NDArray:
        def add_up() -> NDArray:
            return normalised(functools.reduce(np.add, map(importances_of, self.compact)))  # type: ignore[arg-type,return-value]

        return self._cached("importances", add_up).copy()

    def leaves(self, X: Any, device: jax.Device, n_threads: int) -> NDArray:
        """Shape (trees, rows)."""
        if form_for(device) == "cpu":
            return self._walk_on_host(X, 0, n_threads, votes=False)
        return self._device_walk(device, votes=False).leaves(X)

    def leaves_in_turn(self, X: Any, device: jax.Device, n_threads: int) -> Iterator[NDArray]:
        """Each tree's `leaves`, in memory that does not grow with the number of trees."""
        step = max(_LEAVES_AT_ONCE // X.shape[0], 1)
        for start in range(0, len(self), step):
            part = self if len(self) <= step else self.part(start, start + step)
            yield from part.leaves(X, device, n_threads)

    def mean(self, X: Any, device: jax.Device, n_threads: int, votes: bool) -> NDArray:
        """Of the leaves' values or, with `votes`, of their labels. Shape (rows, outputs)."""
        if form_for(device) == "cpu":
            total = self._walk_on_host(X, self.n_values, n_threads, votes)
        else:
            total = self._device_walk(device, votes).totals(X)
        return np.divide(total, len(self), out=total)

    def values(self, votes: bool) -> Iterator[NDArray]:
        """For each tree, what `mean` averages at each node."""
        if votes:
            return (
                1.0 * (np.asarray(tree.label)[:, None] == np.arange(self.n_values))
                for tree in self.compact
            )
        return (dense(tree.value) for tree in self.compact)

    @on_own_devices
    def shap_values(self, X: Any, device: jax.Device, n_threads: int, votes: bool) -> NDArray:
        """Of `mean`. Shape (rows, features, outputs)."""
        if form_for(device) == "cpu":
            total = shap_on_host(self.compact, self._host_routes(votes), X, n_threads)
        else:
            routes, values = self._device_walk(device, votes).routes, partial(self.values, votes)
            total = shap_on_device(self.compact, values, routes, X, device)
        return np.divide(total, len(self), out=total)

    def _host_routes(self, votes: bool) -> Routes:
        return self._cached(("host", votes), lambda: on_host(host_routes(self.compact, votes)))

    def _device_walk(self, device: jax.Device, votes: bool) -> DeviceWalk:
        with memory_errors("Predict with fewer trees, or with device='cpu'."):
            return self._cached((device, votes), lambda: DeviceWalk(self.compact, votes, device))

    def _walk_on_host(self, X: Any, n_values: int, n_threads: int, votes: bool) -> NDArray:
        routes = self._host_routes(votes)
        X = X if scipy.sparse.issparse(X) else np.asarray(X)
        return walk_on_host(routes, len(self), n_values, X, self.compact[0].categories, n_threads)
