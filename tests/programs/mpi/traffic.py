"""MPI traffic of known amounts through mpi4py. Three ranks state it as traffic.c does."""

import array
import pickle

from mpi4py import MPI

world = MPI.COMM_WORLD
rank = world.Get_rank()
following, previous = (rank + 1) % 3, (rank + 2) % 3

with open(f"stated.{rank}", "w") as stated:
    for length in range(1, 11):
        sent, received = array.array("d", [rank] * length), array.array("d", [0] * length)
        world.Sendrecv(sent, following, recvbuf=received, source=MPI.ANY_SOURCE, recvtag=0)
        assert received[0] == previous
        print(f"message {rank} {following} {8 * length}\ncall MPI_Sendrecv", file=stated)

    # An object is pickled, and received through a matched probe.
    thing = {"from": rank, "text": "x" * 100}
    request = world.isend(thing, previous, tag=1)
    assert world.recv(source=following, tag=1)["from"] == following
    request.wait()
    size = len(pickle.dumps(thing, MPI.pickle.PROTOCOL))
    print(f"message {rank} {previous} {size}\ncall MPI_Isend\ncall MPI_Mrecv", file=stated)

    world.Allreduce(MPI.IN_PLACE, received)
    print("collective MPI_Allreduce 80 80\ncall MPI_Allreduce", file=stated)
