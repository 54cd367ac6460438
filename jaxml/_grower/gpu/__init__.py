"""The GPU form: whole-array operations over thousands of nodes at once."""

from jaxml._grower.gpu.breadth_first import advance, begin, grow, window_slots

__all__ = ["advance", "begin", "grow", "window_slots"]
