"""Making public names the ones that pickles hold, so that private modules are free to move."""

from typing import Any


def publish(module: str, *things: Any) -> None:
    for thing in things:
        thing.__module__ = module
