"""What every estimator shares: copying, pickling, seeds and fitted attributes."""

import copy
import pickle
from typing import Any, Self

import numpy as np
from jax.experimental import multihost_utils
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from jaxml._data import Columns
from jaxml._format import packed_parts, unpacked_parts
from jaxml._runtime import Devices, count_cores, name_of
from jaxml._validation import check_number

CODE_PARAMETERS = ("criterion", "solver", "oob_score")


def check_verbose(verbose: Any) -> None:
    if not isinstance(verbose, bool):
        check_number("verbose", verbose, 0, whole=True)


class Estimator(BaseEstimator):
    """A fit sets its attributes all at once when it ends, so a failed one changes nothing."""

    device: Any
    random_state: Any
    _columns: Columns

    def __sklearn_is_fitted__(self) -> bool:
        return "_columns" in vars(self)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _set_fitted(self, columns: Columns, **attributes: Any) -> Self:
        earlier = [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]
        for name in [*earlier, "_recipe"]:
            self.__dict__.pop(name, None)
        if columns.names is not None:
            attributes["feature_names_in_"] = np.array(columns.names, object)
        self.__dict__.update(attributes, _columns=columns, n_features_in_=columns.n_features)
        return self

    def _seed(self, devices: Devices) -> int:
        state = self.random_state
        if state is not None and not isinstance(state, np.random.RandomState):
            return int(check_number("random_state", state, 0, 2**32 - 1, whole=True))
        seed = np.uint32(check_random_state(state).randint(2**31 - 1))
        several_hosts = len({device.process_index for device in devices}) > 1
        return int(multihost_utils.broadcast_one_to_all(seed) if several_hosts else seed)

    def __copy__(self) -> Self:
        """A copy that shares its arrays with this one."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __sklearn_clone__(self) -> Self:
        # Devices cannot be copied, and a copied criterion or optimiser would compile again.
        shared = {k: v for k, v in vars(self).items() if k in ("device", "criterion", "solver")}
        bare = copy.copy(self)
        bare.__dict__.update(dict.fromkeys(shared))
        clone = super(Estimator, bare).__sklearn_clone__()
        clone.__dict__.update(shared)
        return clone

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__(), device=name_of(self.device))
        for name in CODE_PARAMETERS:
            if not isinstance(state.get(name, ""), str | bool):
                state[name] = _ByValue(state[name])
        return packed_parts(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(unpacked_parts(state))


class _ByValue:
    """Pickles what holds lambdas and closures, and unpickles as the thing itself."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self.thing),)


def count_threads(n_jobs: Any) -> int:
    if n_jobs is None:
        return count_cores()
    if check_number("n_jobs", n_jobs, -4096, 4096, whole=True) == 0:
        raise ValueError("n_jobs must not be 0. Use None for every core.")
    return n_jobs if n_jobs > 0 else max(count_cores() + 1 + n_jobs, 1)
