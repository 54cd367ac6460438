"""What every estimator shares: copying, pickling and seeds."""

import copy
import pickle
from typing import Any, ClassVar, Self

import numpy as np
from jax.experimental import multihost_utils
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from jaxml._format import VERSION, describe_value, rebuild
from jaxml._migrations import split_old_state, upgraded_parts
from jaxml._runtime import Devices, name_of
from jaxml._validation import check_number
from jaxml.estimators._fitted import Fitted, record_of

CODE_PARAMETERS = ("criterion", "solver", "oob_score")


def check_verbose(verbose: Any) -> None:
    if not isinstance(verbose, bool):
        check_number("verbose", verbose, 0, whole=True)


class Estimator(BaseEstimator):
    device: Any
    random_state: Any
    _record_type: ClassVar[type[Fitted]]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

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
        if "_fitted" in state:  # In the model file's form, which names no private class.
            state["_fitted"] = VERSION, *describe_value(parts_of(self), as_json=False)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state, parts = split_old_state(state)
        if "_fitted" in state:
            version, *description = state["_fitted"]
            if version > VERSION:
                raise ValueError(f"This pickle has format version {version}. Upgrade jaxml.")
            parts = rebuild(*description)
        super().__setstate__(state | ({"_fitted": record_from(self, parts)} if parts else {}))


def parts_of(estimator: Estimator) -> dict[str, Any]:
    """The fields of its `Fitted` that are stored."""
    return {name: part for name, part in vars(record_of(estimator)).items() if part is not None}


def record_from(estimator: Estimator, parts: dict[str, Any]) -> Fitted:
    return estimator._record_type(**upgraded_parts(parts))


class _ByValue:
    """Pickles what holds lambdas and closures, and unpickles as the thing itself."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return pickle.loads, (cloudpickle.dumps(self.thing),)
