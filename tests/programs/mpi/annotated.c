// Two ranks that make every kind of point, on a communicator that has them in reverse.
#include "check.h"
#include <mpi.h>
#include <vtop.h>

enum { STEPS = 20 };

// It runs inside the collective, which must still begin where its call does.
KEEP static void add(void *from, void *to, int *count, MPI_Datatype *type) {
  (void)type;
  for (int i = 0; i < *count; i++)
    ((int *)to)[i] += ((int *)from)[i];
}

int main(int argc, char **argv) {
  int rank, sum, out[3] = {0}, in[3];
  MPI_Comm back;
  MPI_Op adding;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &back);
  MPI_Comm_set_name(back, "back");
  MPI_Op_create(add, 1, &adding);
  vtop_level residual = vtop_define_level("residual", "", "solver");
  for (int step = 0; step < STEPS; step++) {
    MPI_Sendrecv(out, 3, MPI_INT, rank, 4, in, 3, MPI_INT, rank, 4, back, MPI_STATUS_IGNORE);
    vtop_sample(residual, step);
  }
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, adding, back);
  vtop_task parent, child;
  vtop_task_create(&parent, "parent", NULL);
  vtop_task_run(&parent);
  vtop_task_create(&child, "child", &parent);
  vtop_task_end(&parent);
  vtop_task_run(&child);
  vtop_marker("converged");
  vtop_task_end(&child);
  return MPI_Finalize();
}
