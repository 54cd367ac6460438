"""The solvers of softmax regression, as traced code. Start at `solve.py`."""

from jaxml._solver.design import CHUNK, Dense, Design, Sparse, if_huge
from jaxml._solver.implicit import at_optimum
from jaxml._solver.model import Info, Scaling, Softmax, find_scaling, outputs_of
from jaxml._solver.runner import Progress, Runner
from jaxml._solver.solve import Inputs, Plan, solve
