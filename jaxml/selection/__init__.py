"""Scoring models and choosing their parameters."""

from jaxml._public import publish
from jaxml.selection._evaluate import Score, evaluate
from jaxml.selection._sweep import sweep

__all__ = ["Score", "evaluate", "sweep"]

publish(__name__, *map(globals().get, __all__))
