"""One model over many MPI ranks, on PETSc. Run the same script on each, under `mpiexec`.

Each rank builds or loads only its own block of states. Every function here is collective: all
ranks call it, and if it fails on one it raises on all. It needs petsc4py and mpi4py.
"""

from lmdp.distributed.blocks import DistributedMDP, build, energy_arena, load
from lmdp.distributed.solving import DistributedSolution, solve

__all__ = ["DistributedMDP", "DistributedSolution", "build", "energy_arena", "load", "solve"]
