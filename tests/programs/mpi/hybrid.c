// Two ranks of two threads. On the second rank, one thread has all the work.
#include "../check.h"

#include <mpi.h>
#include <omp.h>

enum { ROUNDS = 10 };

int main(int argc, char **argv) {
  int rank, level, sum = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int round = 0; round < ROUNDS; round++) {
#pragma omp parallel num_threads(2)
    usleep(rank == 1 && omp_get_thread_num() == 1 ? 0 : 30000);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  }
  MPI_Finalize();
  return sum != 1;
}
