// Calls that return short by themselves, which no stop may make longer. It prints its pid, and
// answers each line of stdin after two more calls.
#include "check.h"
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

enum { BYTES = 64 << 20, PIECE = 64 << 10 };

static char data[BYTES];
static int ends[2];
static _Atomic long calls;

static void count_call(void) {
  work(1);
  calls++;
}

static void *converse(void *unused) {
  char line[64];
  while (dprintf(1, "%d\n", getpid()) > 0 && fgets(line, sizeof line, stdin))
    for (long before = calls; calls < before + 2;)
      usleep(1000);
  _exit(unused != NULL);
}

// It takes what fits, and nobody else empties the pipe.
static void fills_own_pipe(void) {
  int file = memfd_create("data", 0), sink = open("/dev/null", O_WRONLY);
  REQUIRE(write(file, data, 4 << 20) > 0 && pipe(ends) == 0);
  fcntl(ends[1], F_SETPIPE_SZ, 1 << 20);
  for (start_thread(converse, NULL);; count_call()) {
    off_t offset = 0;
    long left = sendfile(ends[1], file, &offset, BYTES), moved;
    REQUIRE(left > 0);
    for (; left > 0; left -= moved)
      REQUIRE((moved = splice(ends[0], NULL, sink, NULL, left, 0)) > 0);
  }
}

static void *trickle(void *unused) {
  for (;; usleep(500))
    send(ends[0], "x", 1, MSG_DONTWAIT);
  return unused;
}

static void times_out(void) {
  struct timeval time = {0, 50000};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  REQUIRE(setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time) == 0);
  start_thread(trickle, NULL);
  for (start_thread(converse, NULL);; count_call())
    REQUIRE(recv(ends[1], data, BYTES, MSG_WAITALL) > 0 || errno == EAGAIN);
}

static void *hang_up_soon(void *unused) {
  static char piece[PIECE];
  for (int i = 0; i < 30; i++, usleep(500))
    REQUIRE(read(ends[0], piece, PIECE) > 0);
  close(ends[0]);
  return unused;
}

// Only a call that has moved nothing raises SIGPIPE.
static void is_hung_up_on(void) {
  for (start_thread(converse, NULL);; count_call()) {
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    pthread_t reader = start_thread(hang_up_soon, NULL);
    REQUIRE(send(ends[1], data, BYTES, 0) > 0);
    join(reader);
    close(ends[1]);
  }
}

int main(int argc, char **argv) {
  SCENARIO(fills_own_pipe);
  SCENARIO(times_out);
  SCENARIO(is_hung_up_on);
  return 1;
}
