"""The CPU form: one native kernel that takes a node at a time, depth first.

`depth_first.py` holds the loop over nodes, and `search.py` the search for one node's cut.
"""

from jaxml._grower.cpu.host import Grower
from jaxml._grower.cpu.ranking import rank_on_host
from jaxml._grower.cpu.sparse_ranking import rank_sparse
from jaxml._grower.cpu.traced import grow

__all__ = ["Grower", "grow", "rank_on_host", "rank_sparse"]
