"""The GPU form: whole-array operations over thousands of nodes at once."""

from jaxml._grower.gpu.breadth_first import grow

__all__ = ["grow"]
