"""Scoring models and choosing their parameters."""

from jaxml.selection._evaluate import Score, evaluate
from jaxml.selection._sweep import sweep

__all__ = ["Score", "evaluate", "sweep"]
