// Rank 1 completes receives that are too short in every way, and prints what MPI makes of each.

#include <mpi.h>
#include <stdio.h>

#define WORLD MPI_COMM_WORLD

enum { WAYS = 8, LONG = 9, IN_STEP = 100, WILD = 101 };

static int rank, errors, words[LONG];

static void on_error(MPI_Comm *communicator, int *code, ...) {
  (void)communicator, (void)code;
  errors++;
}

static int complete(int way, MPI_Request *request, MPI_Status *status) {
  int result = MPI_SUCCESS, index;
  for (int done = 0; !done && result == MPI_SUCCESS;) {
    // clang-format off
    switch (way) {
    case 0: return MPI_Waitall(1, request, status);
    case 1: return MPI_Wait(request, status);
    case 2: return MPI_Waitany(1, request, &index, status);
    case 3: return MPI_Waitsome(1, request, &done, &index, status);
    case 4: result = MPI_Testall(1, request, &done, status); break;
    case 5: result = MPI_Test(request, &done, status); break;
    case 6: result = MPI_Testany(1, request, &index, &done, status); break;
    case 7: result = MPI_Testsome(1, request, &done, &index, status); break;
    }
    // clang-format on
  }
  return result;
}

static void truncate_one(int way, int is_persistent, MPI_Status *status) {
  int tag = 2 * way + is_persistent;
  MPI_Request request;
  if (rank == 0) {
    MPI_Send(words, LONG, MPI_INT, 1, tag, WORLD);
    return;
  }
  // The result also depends on whether the receive has failed before the wait.
  MPI_Probe(0, tag, WORLD, MPI_STATUS_IGNORE);
  (is_persistent ? MPI_Recv_init : MPI_Irecv)(words, 1, MPI_INT, 0, tag, WORLD, &request);
  if (is_persistent)
    MPI_Start(&request);
  int result = complete(way, &request, status);
  printf("way %d, persistent %d: result %d, errors %d, freed %d\n", way, is_persistent, result,
         errors, request == MPI_REQUEST_NULL);
  errors = 0;
}

// Two messages of different sizes. Only the first is for a persistent receive.
static void receive_two(int source, int tag) {
  MPI_Request request;
  if (rank == 0) {
    MPI_Send(words, 1, MPI_INT, 1, tag, WORLD);
    MPI_Send(words, 2, MPI_INT, 1, tag, WORLD);
    return;
  }
  MPI_Recv_init(words, LONG, MPI_INT, source, tag, WORLD, &request);
  MPI_Start(&request);
  MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
  MPI_Request_free(&request);
  MPI_Recv(words, LONG, MPI_INT, 0, tag, WORLD, MPI_STATUS_IGNORE);
}

int main(int count, char **arguments) {
  MPI_Errhandler handler;
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_create_errhandler(on_error, &handler);
  MPI_Comm_set_errhandler(WORLD, handler);
  receive_two(0, IN_STEP);
  receive_two(MPI_ANY_SOURCE, WILD);
  for (int way = 0; way < WAYS; way++)
    for (int is_persistent = 0; is_persistent < 2; is_persistent++)
      truncate_one(way, is_persistent, MPI_STATUSES_IGNORE);
  return MPI_Finalize();
}
