// MPI traffic of known amounts. Each rank states what it has sent, in lines like these:
//
//   message FROM TO BYTES | transfer FROM TO WRITTEN READ | collective NAME SENT RECEIVED | call
//   NAME
//
// The first argument picks a scenario. All of them need three ranks.

#include <mpi.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define MPI(name, ...) (state("call MPI_" #name), MPI_##name(__VA_ARGS__))
#define COLLECTIVE(sent, received, name, ...)                                                      \
  (state("collective MPI_" #name " %d %d", sent, received), MPI(name, __VA_ARGS__))

enum { RANKS = 3, MANY = 100 };

static int rank, next, previous;
static int out[1 << 16], in[1 << 16];
static FILE *statements;

static void state(const char *format, ...) {
  char line[100];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(statements, "%s\n", line);
}

static void require(int holds, const char *what) {
  if (!holds) {
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(WORLD, 1);
  }
}

static void sends(int to, int ints) { state("message %d %d %d", rank, to, 4 * ints); }

static void isend(int ints, int tag, MPI_Request *request) {
  sends(next, ints);
  MPI(Isend, out, ints, MPI_INT, next, tag, WORLD, request);
}

static void modes(void) {
  static char buffer[4096];
  MPI_Request requests[2];
  MPI(Buffer_attach, buffer, sizeof buffer);
  MPI(Irecv, in, 9, MPI_INT, previous, 1, WORLD, &requests[0]);
  MPI(Irecv, in + 9, 9, MPI_INT, previous, 2, WORLD, &requests[1]);
  COLLECTIVE(0, 0, Barrier, WORLD);
  sends(next, 1), MPI(Rsend, out, 1, MPI_INT, next, 1, WORLD);
  sends(next, 2), MPI(Ssend, out, 2, MPI_INT, next, 2, WORLD);
  sends(next, 3), MPI(Bsend, out, 3, MPI_INT, next, 3, WORLD);
  sends(next, 0), MPI(Send, NULL, 0, MPI_INT, next, 3, WORLD);
  MPI(Waitall, 2, requests, MPI_STATUSES_IGNORE);
  MPI_Status status;
  MPI(Recv, in, 9, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, &status);
  require(status.MPI_SOURCE == previous && status.MPI_TAG == 3, "a status is wrong");
  MPI(Recv, in, 9, MPI_INT, previous, MPI_ANY_TAG, WORLD, IGNORE);

  MPI(Send, out, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD);
  MPI(Recv, in, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD, IGNORE);
  sends(previous, 50000);
  MPI(Sendrecv, out, 50000, MPI_INT, previous, 4, in, 60000, MPI_INT, next, 4, WORLD, IGNORE);
  sends(rank, 7), MPI(Sendrecv_replace, in, 7, MPI_INT, 0, 5, 0, 5, MPI_COMM_SELF, IGNORE);

  MPI_Datatype column;
  MPI(Type_vector, 4, 2, 10, MPI_INT, &column);
  MPI(Type_commit, &column);
  sends(next, 3 * 8), MPI(Isend, out, 3, column, next, 6, WORLD, requests);
  MPI(Type_free, &column);
  MPI_Message message;
  MPI(Mprobe, MPI_ANY_SOURCE, 6, WORLD, &message, IGNORE);
  MPI(Mrecv, in, 24, MPI_INT, &message, IGNORE);
  MPI(Wait, requests, IGNORE);
}

// Each way to complete requests, with more of them than fit on a stack.
static void completions(void) {
  for (int way = 0; way < 8; way++) {
    MPI_Request requests[2 * MANY];
    int indices[2 * MANY], left = 2 * MANY, source = way % 2 ? MPI_ANY_SOURCE : previous;
    for (int i = 0; i < MANY; i++)
      MPI(Irecv, in + MANY * i, MANY, MPI_INT, source, 10 + i, WORLD, &requests[i]);
    for (int i = 0; i < MANY; i++)
      isend(i, 10 + i, &requests[MANY + i]);
    while (left > 0) {
      int done = 1, all = 2 * MANY;
      // clang-format off
            switch (way) {
            case 0: MPI(Wait, &requests[left - 1], IGNORE); break;
            case 1: MPI(Waitany, all, requests, indices, IGNORE); break;
            case 2: MPI(Waitsome, all, requests, &done, indices, MPI_STATUSES_IGNORE); break;
            case 3: MPI(Waitall, done = all, requests, MPI_STATUSES_IGNORE); break;
            case 4: MPI(Testany, all, requests, indices, &done, IGNORE); break;
            case 5: MPI(Test, &requests[left - 1], &done, IGNORE); break;
            case 6: MPI(Testall, all, requests, &done, MPI_STATUSES_IGNORE); done *= all; break;
            case 7: MPI(Testsome, all, requests, &done, indices, MPI_STATUSES_IGNORE); break;
            }
      // clang-format on
      left -= done;
      if (done == 0)
        usleep(200);
    }
  }
}

static void persistent_and_cancelled(void) {
  MPI_Request requests[2], unwanted;
  MPI(Send_init, out, 11, MPI_INT, next, 7, WORLD, &requests[0]);
  MPI(Recv_init, in, 11, MPI_INT, previous, 7, WORLD, &requests[1]);
  for (int round = 0; round < 3; round++) {
    sends(next, 11), MPI(Startall, 2, requests);
    MPI(Waitall, 2, requests, MPI_STATUSES_IGNORE);
  }
  MPI(Wait, &requests[1], IGNORE);

  MPI_Status status;
  int is_cancelled;
  MPI(Irecv, in + 20, 11, MPI_INT, previous, 7, WORLD, &unwanted);
  MPI(Start, &requests[1]);
  MPI(Cancel, &unwanted);
  MPI(Wait, &unwanted, &status);
  MPI(Test_cancelled, &status, &is_cancelled);
  require(is_cancelled, "a receive is not cancelled");
  COLLECTIVE(0, 0, Barrier, WORLD);
  sends(next, 11), MPI(Start, &requests[0]);
  MPI(Waitall, 2, requests, MPI_STATUSES_IGNORE);
  MPI(Request_free, &requests[0]);
  MPI(Request_free, &requests[1]);
}

static void failures(void) {
  MPI_Comm own;
  MPI(Comm_dup, WORLD, &own);
  MPI(Comm_set_errhandler, own, MPI_ERRORS_RETURN);
  require(MPI(Send, out, 1, MPI_INT, RANKS, 0, own), "a bad rank passes");
  require(MPI(Send, out, -1, MPI_INT, next, 0, own), "a bad count passes");
  require(MPI(Send, out, 1, MPI_DATATYPE_NULL, next, 0, own), "a bad type passes");
  require(MPI(Bcast, out, 1, MPI_INT, RANKS, own), "a bad root passes");
  MPI(Comm_free, &own);
}

static void swap(MPI_Comm communicator, int to, int from, int world_to, int ints) {
  sends(world_to, ints);
  MPI(Sendrecv, out, ints, MPI_INT, to, 0, in, 99, MPI_INT, from, 0, communicator, IGNORE);
}

static void communicators(void) {
  MPI_Comm backwards, shuffled, copy, side, across, merged;
  MPI(Comm_split, WORLD, 0, -rank, &backwards);
  MPI(Comm_set_name, backwards, "backwards");
  swap(backwards, 2 - next, MPI_ANY_SOURCE, next, 12);
  MPI(Comm_free, &backwards);

  // Its ranks 0, 1 and 2 are 1, 2 and 0 in the world, and it may get the handle of the last.
  MPI(Comm_split, WORLD, 0, previous, &shuffled);
  MPI_Request request;
  MPI(Comm_idup, shuffled, &copy, &request);
  MPI(Wait, &request, IGNORE);
  swap(shuffled, rank, next, next, 13);
  swap(copy, next, rank, previous, 14);

  MPI(Comm_split, WORLD, rank == 1, 0, &side);
  MPI(Intercomm_create, side, 0, WORLD, rank != 1, 8, &across);
  if (rank > 0)
    swap(across, rank == 1, rank == 1, 3 - rank, 15);
  int root = rank == 2 ? MPI_ROOT : rank == 0 ? MPI_PROC_NULL : 1;
  COLLECTIVE(rank == 2 ? 8 : 0, rank == 1 ? 8 : 0, Bcast, out, 2, MPI_INT, root, across);
  COLLECTIVE(rank == 1 ? 4 : 0, rank == 2 ? 4 : 0, Gather, out, 1, MPI_INT, in, 1, MPI_INT, root,
             across);
  MPI(Intercomm_merge, across, rank == 1, &merged);
  if (rank < 2)
    swap(merged, 2 - 2 * rank, 2 - 2 * rank, 1 - rank, 16);
}

static void collectives(void) {
  const int counts[] = {1, 2, 3}, at[] = {0, 16, 32}, mine = counts[rank], root = rank == 1;
  const int same[] = {mine, mine, mine}, ones[] = {1, 1, 1};
  const MPI_Datatype none = MPI_DATATYPE_NULL, types[] = {MPI_CHAR, MPI_SHORT, MPI_INT};
  const MPI_Datatype my_types[] = {types[rank], types[rank], types[rank]};
  void *unless_root = root ? MPI_IN_PLACE : out;
  MPI_Datatype if_root = root ? MPI_INT : none, if_other = root ? none : MPI_INT;

  COLLECTIVE(20 * root, 20 * !root, Bcast, out, 5, MPI_INT, 1, WORLD);
  COLLECTIVE(8, 24 * root, Gather, unless_root, 2, if_other, in, 2, if_root, 1, WORLD);
  COLLECTIVE(4 * mine, 24 * root, Gatherv, unless_root, mine, if_other, in, root ? counts : NULL,
             at, if_root, 1, WORLD);
  COLLECTIVE(24 * root, 8, Scatter, in, 2, if_root, unless_root, 2, if_other, 1, WORLD);
  COLLECTIVE(24 * root, 4 * mine, Scatterv, in, root ? counts : NULL, at, if_root, unless_root,
             mine, if_other, 1, WORLD);
  COLLECTIVE(8, 24, Allgather, MPI_IN_PLACE, 0, none, in, 2, MPI_INT, WORLD);
  COLLECTIVE(4 * mine, 24, Allgatherv, out, mine, MPI_INT, in, counts, at, MPI_INT, WORLD);
  COLLECTIVE(24, 24, Alltoall, MPI_IN_PLACE, 0, none, in, 2, MPI_INT, WORLD);
  COLLECTIVE(24, 12 * mine, Alltoallv, out, counts, at, MPI_INT, in, same, at, MPI_INT, WORLD);
  COLLECTIVE(7, 3 << rank, Alltoallw, out, ones, at, types, in, ones, at, my_types, WORLD);
  COLLECTIVE(12, 12 * root, Reduce, unless_root, in, 3, MPI_INT, MPI_SUM, 1, WORLD);
  COLLECTIVE(16, 16, Allreduce, MPI_IN_PLACE, in, 2, MPI_DOUBLE, MPI_MAX, WORLD);
  COLLECTIVE(24, 4 * mine, Reduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
  COLLECTIVE(24, 8, Reduce_scatter_block, out, in, 2, MPI_INT, MPI_SUM, WORLD);
  COLLECTIVE(4, 4, Scan, out, in, 1, MPI_INT, MPI_SUM, WORLD);
  COLLECTIVE(4, rank ? 4 : 0, Exscan, out, in, 1, MPI_INT, MPI_SUM, WORLD);

  MPI_Request request;
  COLLECTIVE(8, 8, Iallreduce, out, in, 2, MPI_INT, MPI_SUM, WORLD, &request);
  MPI(Wait, &request, IGNORE);

  MPI_Comm ring, chain;
  MPI(Cart_create, WORLD, 1, (int[]){RANKS}, ones, 0, &ring);
  COLLECTIVE(4, 8, Neighbor_allgather, out, 1, MPI_INT, in, 1, MPI_INT, ring);
  MPI(Dist_graph_create_adjacent, WORLD, rank > 0, &previous, ones, rank < 2, &next, ones,
      MPI_INFO_NULL, 0, &chain);
  COLLECTIVE(rank < 2 ? 8 : 0, rank > 0 ? 8 : 0, Neighbor_alltoall, out, 2, MPI_INT, in, 2, MPI_INT,
             chain);
}

static void accesses(int written, int read) {
  state("transfer %d %d %d %d", rank, next, written, read);
}

static void windows(void) {
  MPI_Comm backwards;
  MPI_Win window;
  int *base, target = 2 - next;
  MPI(Comm_split, WORLD, 0, -rank, &backwards);
  MPI(Win_allocate, 400, 4, MPI_INFO_NULL, backwards, &base, &window);
  MPI(Comm_free, &backwards);
  MPI(Win_fence, 0, window);
  accesses(8, 0), MPI(Put, out, 2, MPI_INT, target, 0, 2, MPI_INT, window);
  accesses(0, 12), MPI(Get, in, 3, MPI_INT, target, 10, 3, MPI_INT, window);
  accesses(16, 0), MPI(Accumulate, out, 4, MPI_INT, target, 20, 4, MPI_INT, MPI_SUM, window);
  accesses(0, 20), MPI(Get_accumulate, out, 5, MPI_INT, in + 10, 5, MPI_INT, target, 30, 5, MPI_INT,
                       MPI_NO_OP, window);
  accesses(4, 4), MPI(Fetch_and_op, out, in + 20, MPI_INT, target, 40, MPI_SUM, window);
  accesses(4, 4), MPI(Compare_and_swap, out, out + 1, in + 30, MPI_INT, target, 50, window);
  MPI(Put, out, 2, MPI_INT, MPI_PROC_NULL, 0, 2, MPI_INT, window);
  MPI(Win_fence, 0, window);
  MPI(Win_free, &window);
}

static int on_delete(MPI_Comm communicator, int key, void *value, void *extra) {
  (void)key, (void)value, (void)extra;
  int size;
  return MPI(Comm_size, communicator, &size) || size != RANKS;
}

// MPI-IO calls MPI's own functions, which are not the program's calls. Those of a callback are.
static void insides(void) {
  MPI_File file;
  MPI(File_open, WORLD, "written", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  MPI(File_write_at_all, file, 40 * rank, out, 10, MPI_INT, IGNORE);
  MPI(File_close, &file);

  MPI_Comm own;
  int key;
  MPI(Comm_dup, WORLD, &own);
  MPI(Comm_create_keyval, MPI_COMM_NULL_COPY_FN, on_delete, &key, NULL);
  MPI(Comm_set_attr, own, key, NULL);
  MPI(Comm_free, &own);
}

static void version_4(void) {
#if MPI_VERSION >= 4
  MPI_Request requests[2];
  sends(next, 17);
  MPI(Isendrecv, out, 17, MPI_INT, next, 999, in, 17, MPI_INT, previous, 999, WORLD, requests);
  MPI(Wait, requests, IGNORE);
  MPI(Irecv_c, in, 18, MPI_INT, previous, 999, WORLD, requests);
  sends(next, 18), MPI(Send_c, out, 18, MPI_INT, next, 999, WORLD);
  MPI(Wait, requests, IGNORE);
  const MPI_Count counts[] = {1, 2, 3};
  state("collective MPI_Reduce_scatter 24 %d", 4 + 4 * rank);
  MPI(Reduce_scatter_c, out, in, counts, MPI_INT, MPI_SUM, WORLD);

  MPI(Allreduce_init, out, in, 3, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests);
  for (int round = 0; round < 2; round++) {
    state("collective MPI_Allreduce_init 12 12"), MPI(Start, requests);
    MPI(Wait, requests, IGNORE);
  }
  MPI(Request_free, requests);
#endif
}

static void everything(void) {
  modes();
  completions();
  persistent_and_cancelled();
  failures();
  communicators();
  collectives();
  windows();
  insides();
  version_4();
}

// Enough on one channel to be thinned, in bursts that a shared CPU can take.
static void stream_on(MPI_Comm communicator, int tag, int bursts) {
  for (int burst = 0; burst < bursts; burst++) {
    MPI_Request requests[2 * MANY];
    int received[MANY][5];
    for (int i = 0; i < MANY; i++) {
      MPI(Irecv, received[i], 5, MPI_INT, previous, tag, communicator, &requests[i]);
      sends(next, i % 5);
      MPI(Isend, out, i % 5, MPI_INT, next, tag, communicator, &requests[MANY + i]);
    }
    for (int is_done = 0; !is_done; usleep(100))
      MPI(Testall, 2 * MANY, requests, &is_done, MPI_STATUSES_IGNORE);
  }
}

static void stream(void) { stream_on(WORLD, 0, 50); }

static void *stream_in_thread(void *tag) {
  stream_on(WORLD, (int)(long)tag, 5);
  return NULL;
}

static void threads(void) {
  pthread_t all[4];
  for (long i = 0; i < 4; i++)
    pthread_create(&all[i], NULL, stream_in_thread, (void *)i);
  for (int i = 0; i < 4; i++)
    pthread_join(all[i], NULL);
}

int main(int count, char **arguments) {
  int provided, size, is_threaded = strcmp(arguments[1], "threads") == 0;
  int wanted = is_threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&count, &arguments, wanted, &provided);
  MPI_Comm_rank(WORLD, &rank);
  char name[30];
  snprintf(name, sizeof name, "stated.%d", rank);
  statements = fopen(name, "w");
  state("call MPI_Init_thread\ncall MPI_Comm_rank");
  MPI(Comm_size, WORLD, &size);
  require(size == RANKS && provided >= wanted, "the job is not as asked for");
  next = (rank + 1) % RANKS, previous = (rank + 2) % RANKS;
  (is_threaded ? threads : strcmp(arguments[1], "stream") == 0 ? stream : everything)();
  state("call MPI_Finalize");
  return MPI_Finalize();
}
