"""mpi4py's own objects, kept from before a worker puts its stand-ins under their names."""

from mpi4py import MPI

NativeRequest = MPI.Request
NativeWin = MPI.Win
NativeFile = MPI.File
NativeOp = MPI.Op
WHOLE_WORLD = MPI.COMM_WORLD
