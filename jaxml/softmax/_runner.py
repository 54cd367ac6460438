"""How the pieces of a solver are run: as one traced loop, or in slices that the host calls."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxml._runtime import Program, to_host

S = TypeVar("S", bound=Any)


class Progress(NamedTuple):
    """The part of a solver's state that steers its loops."""

    n_iter: Int[Array, ""]
    max_iter: Int[Array, ""]
    pause: Int[Array, ""]
    """The steps stop at this count, for the preconditioner to be renewed."""
    going: Bool[Array, ""]
    loss: Float[Array, ""]

    def is_before(self, end: Any) -> Bool[Array, ""]:
        return self.going & (self.n_iter < end) & (self.n_iter < self.max_iter)


class Runner:
    """Under a trace."""

    def __call__(
        self, function: Callable[..., Any], *static: Hashable, consumes: bool = False
    ) -> Callable[..., Any]:
        """The piece that follows these static arguments. It may consume the first of its own."""
        return partial(function, *static)

    def loop(self, condition: Callable[[Progress], Any], body: Callable[[S], S], state: S) -> S:
        return lax.while_loop(lambda state: condition(state.progress), body, state)

    def until_pause(self, take_steps: Callable[[S, Any], S], state: S) -> S:
        """`take_steps(state, n)` takes up to `n` steps."""
        return take_steps(state, state.progress.max_iter)

    def only_if(self, flag: Array, test: Callable[[], Array]) -> Bool[Array, ""]:
        return lax.cond(flag, test, lambda: flag)

    def lightly(self, function: Callable[..., Any], *args: Any) -> Any:
        """A piece that is not worth a program. It must take NumPy arrays too."""
        return function(*args)


def _stored(function: Callable[..., Any], static: tuple[Hashable, ...], consumes: bool) -> Program:
    return Program(function, static, "softmax regression", consumes=consumes)


class HostRunner(Runner):
    """Between slices an interrupt can land, and `report(n_iter, loss)` is called."""

    def __init__(self, stored: bool, n_steps: int, report: Callable[[int, float], None]) -> None:
        self.stored, self.n_steps, self.report = stored, np.int32(n_steps), report
        self.fetched: tuple[Progress, Progress] | None = None

    def __call__(
        self, function: Callable[..., Any], *static: Hashable, consumes: bool = False
    ) -> Callable[..., Any]:
        if self.stored:
            return _stored(function, static, consumes)  # type: ignore[return-value]
        return partial(jax.jit(function, static_argnums=range(len(static))), *static)

    def _fetch(self, progress: Progress) -> Progress:
        """Nested loops end on the same state, which is fetched once."""
        if self.fetched is None or self.fetched[0] is not progress:
            self.fetched = progress, jax.tree.map(np.copy, to_host(progress))
        return self.fetched[1]

    def loop(self, condition: Callable[[Progress], Any], body: Callable[[S], S], state: S) -> S:
        while condition(progress := self._fetch(state.progress)):
            self.report(int(progress.n_iter), float(progress.loss))
            state = body(state)
        return state

    def until_pause(self, take_steps: Callable[[S, Any], S], state: S) -> S:
        def one_slice(state: S) -> S:
            return take_steps(state, self.n_steps)

        return self.loop(lambda p: p.is_before(p.pause), one_slice, one_slice(state))

    def only_if(self, flag: Array, test: Callable[[], Array]) -> Bool[Array, ""]:
        return test() if to_host(flag) else flag

    @np.errstate(all="ignore")
    def lightly(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*to_host(args))


class Rehearsal(Runner):
    """Goes through a fit with shapes alone, so that its stored pieces compile side by side."""

    def __init__(self) -> None:
        self.has_looped = False

    def __call__(
        self, function: Callable[..., Any], *static: Hashable, consumes: bool = False
    ) -> Callable[..., Any]:
        return lambda *args: _stored(function, static, consumes).prepare(*args).results()

    def loop(self, condition: Callable[[Progress], Any], body: Callable[[S], S], state: S) -> S:
        """A fit may well end before a second loop."""
        is_first, self.has_looped = not self.has_looped, True
        return body(state) if is_first else state

    def only_if(self, flag: Array, test: Callable[[], Array]) -> Bool[Array, ""]:
        return flag

    def lightly(self, function: Callable[..., Any], *args: Any) -> Any:
        return jax.eval_shape(function, *args)


def repeat_steps(step: Callable[[S], S], state: S, n_steps: Array) -> S:
    """Up to `n_steps` steps, in one compiled loop."""
    end = state.progress.n_iter + n_steps

    def going(state: S) -> Array:
        return state.progress.is_before(jnp.minimum(end, state.progress.pause))

    return lax.while_loop(going, step, state)
