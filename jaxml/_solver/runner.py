"""How the pieces of a solver are run. Under a trace they form one loop; the host runs slices."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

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


def repeat_steps(step: Callable[[S], S], state: S, n_steps: Array) -> S:
    """Up to `n_steps` steps, in one compiled loop."""
    end = state.progress.n_iter + n_steps

    def going(state: S) -> Array:
        return state.progress.is_before(jnp.minimum(end, state.progress.pause))

    return lax.while_loop(going, step, state)
