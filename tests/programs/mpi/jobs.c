// Small jobs of two ranks. The first argument picks one.

#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static MPI_Comm world;
static int rank;

static void round_trips(long count) {
  for (long trip = 0, word = 0; trip < count; trip++) {
    if (rank == 0)
      MPI_Send(&word, 1, MPI_LONG, 1, 0, world);
    MPI_Recv(&word, 1, MPI_LONG, 1 - rank, 0, world, MPI_STATUS_IGNORE);
    if (rank == 1)
      MPI_Send(&word, 1, MPI_LONG, 0, 0, world);
  }
}

static void time_round_trips(long count) {
  round_trips(count / 10);
  double start = MPI_Wtime();
  round_trips(count);
  if (rank == 0)
    printf("%f\n", (MPI_Wtime() - start) * 1e9 / count);
}

static void late(void) {
  for (int step = 0; step < 24; step++) {
    if (rank == 1)
      usleep(50000);
    MPI_Allreduce(MPI_IN_PLACE, &(int){0}, 1, MPI_INT, MPI_SUM, world);
  }
}

// Rank 0 prints both process ids, and then makes as many round trips as each line of input says.
static void steps(void) {
  int pids[2];
  MPI_Gather(&(int){getpid()}, 1, MPI_INT, pids, 1, MPI_INT, 0, world);
  if (rank == 0)
    printf("%d %d\n", pids[0], pids[1]), fflush(stdout);
  for (long count = 1; count > 0;) {
    MPI_Request request;
    if (rank == 0 && scanf("%ld", &count) != 1)
      count = 0;
    MPI_Ibcast(&count, 1, MPI_LONG, 0, world, &request);
    for (int has_come = 0; !has_come; usleep(1000))
      MPI_Test(&request, &has_come, MPI_STATUS_IGNORE);
    round_trips(count);
    MPI_Barrier(world);
    if (rank == 0)
      puts("done"), fflush(stdout);
  }
}

// It waits for long enough that its stack is read.
static void *side_work(void *unused) {
  usleep(300000);
  return unused;
}

#if MPI_VERSION >= 4
static int in_session(void) {
  MPI_Session session;
  MPI_Group group;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "jobs", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &world);
  MPI_Group_free(&group);
  MPI_Comm_rank(world, &rank);
  round_trips(5);

  long parts[4] = {0};
  MPI_Request request;
  if (rank == 0)
    MPI_Psend_init(parts, 4, 1, MPI_LONG, 1, 0, world, MPI_INFO_NULL, &request);
  else
    MPI_Precv_init(parts, 4, 1, MPI_LONG, 0, 0, world, MPI_INFO_NULL, &request);
  MPI_Start(&request);
  if (rank == 0)
    MPI_Pready_range(0, 3, request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Request_free(&request);
  MPI_Comm_free(&world);
  return MPI_Session_finalize(&session);
}
#endif

int main(int count, char **arguments) {
  const char *job = arguments[1];
#if MPI_VERSION >= 4
  if (strcmp(job, "session") == 0)
    return in_session();
#endif
  MPI_Init(&count, &arguments);
  MPI_Comm_rank(world = MPI_COMM_WORLD, &rank);
  if (strcmp(job, "trips") == 0) {
    time_round_trips(atol(arguments[2]));
  } else if (strcmp(job, "late") == 0) {
    late();
  } else if (strcmp(job, "steps") == 0) {
    steps();
  } else if (strcmp(job, "thread") == 0) {
    pthread_t thread;
    pthread_create(&thread, NULL, side_work, NULL);
    pthread_join(thread, NULL);
  } else if (strcmp(job, "split") == 0) {
    round_trips(5);
    MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &world);
    round_trips(3);
  } else {
    round_trips(5);
    MPI_Barrier(world);
    if (rank == 1 && strcmp(job, "abort") == 0)
      MPI_Abort(world, 7);
    if (rank == 1 && strcmp(job, "die") == 0)
      raise(SIGKILL);
    MPI_Barrier(world);
  }
  return MPI_Finalize();
}
