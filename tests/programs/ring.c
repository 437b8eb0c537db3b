// Ranks that pass a token around. Rank 0 reads commands from stdin, and answers each with "done":
// a number makes that many laps, and "abort" and "crash" end the last rank.
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { QUIT = -1, ABORT = -2, CRASH = -3 };

static int rank, size;

// A wait that leaves the processor to the other ranks.
static void receive(int *value, int from) {
  for (int has_come = 0; !has_come; usleep(50))
    MPI_Iprobe(from, 0, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE);
  MPI_Recv(value, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

__attribute__((noipa)) void hold_token(void) { usleep(100); }

static int pass_on(int value) {
  if (rank > 0)
    receive(&value, rank - 1);
  if (value == 0)
    hold_token();
  MPI_Send(&value, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
  if (rank == 0)
    receive(&value, size - 1);
  return value;
}

static int next_command(void) {
  char line[32];
  if (!fgets(line, sizeof line, stdin))
    return QUIT;
  if (!strcmp(line, "abort\n"))
    return ABORT;
  return strcmp(line, "crash\n") ? atoi(line) : CRASH;
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int command; (command = pass_on(rank == 0 ? next_command() : 1)) != QUIT;) {
    if (rank == size - 1 && command == ABORT)
      MPI_Abort(MPI_COMM_WORLD, 7);
    if (rank == size - 1 && command == CRASH)
      raise(SIGKILL);
    // Open MPI 4's mpirun may crash if it has to end a rank that is in MPI_Finalize.
    while (command == ABORT || command == CRASH)
      pause();
    for (int lap = 0; lap < command; lap++)
      pass_on(0);
    if (rank == 0)
      puts("done"), fflush(stdout);
  }
  return MPI_Finalize();
}
