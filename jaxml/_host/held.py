"""The trees of a fitted estimator."""

import functools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from jaxml._compact import CompactTree, host_routes, stack
from jaxml._host.explain import shap_on_device, shap_on_host
from jaxml._host.predict import DeviceWalk, walk_on_host
from jaxml._nodes import Nodes, Routes, Tree, dense, expanded, importances_of, normalised
from jaxml._runtime import form_for, memory_errors, on_host, on_own_devices

_LEAVES_AT_ONCE = 2**24


class HeldTrees:
    """Compact trees in NumPy, which any device can use, and whatever is derived from them."""

    def __init__(self, trees: Sequence[Nodes]) -> None:
        self.compact = list(map(CompactTree.of, trees))
        self.classifier, self.n_values = trees[0].classifier, trees[0].value.shape[1]
        self.cache: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.compact)

    def __iter__(self) -> Iterator[Tree]:
        return map(expanded, self.compact)

    def part(self, start: int, stop: int) -> "HeldTrees":
        return HeldTrees(self.compact[start:stop])

    def cached(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self.cache:
            self.cache[key] = on_own_devices(make)()
        return self.cache[key]

    def on(self, device: jax.Device) -> Tree:
        """The trees, stacked."""
        return self.cached(device, lambda: jax.device_put(stack(self.compact), device))

    def importances(self) -> NDArray:
        def add_up() -> NDArray:
            return normalised(functools.reduce(np.add, map(importances_of, self.compact)))  # type: ignore[arg-type,return-value]

        return self.cached("importances", add_up).copy()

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
        return self.cached(("host", votes), lambda: on_host(host_routes(self.compact, votes)))

    def _device_walk(self, device: jax.Device, votes: bool) -> DeviceWalk:
        with memory_errors("Predict with fewer trees, or with device='cpu'."):
            return self.cached((device, votes), lambda: DeviceWalk(self.compact, votes, device))

    def _walk_on_host(self, X: Any, n_values: int, n_threads: int, votes: bool) -> NDArray:
        routes = self._host_routes(votes)
        X = X if scipy.sparse.issparse(X) else np.asarray(X)
        return walk_on_host(routes, len(self), n_values, X, self.compact[0].categories, n_threads)
