"""The CPU form of the primitives in `runs`: native loops over one node's own rows."""

from jaxml._grower.cpu.run import STAGE, begin, breadth_first, new_work

__all__ = ["STAGE", "begin", "breadth_first", "new_work"]
