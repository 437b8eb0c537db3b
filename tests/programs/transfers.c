// A line of stdin names a call, which a thread then blocks in. The next line lets it finish, and
// it must have moved everything. Each line is answered with the pid.
#include "check.h"
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static char call[64], data[4 << 20];
static int ends[2];
static long bytes;
static _Atomic int mover_id;

static int is(const char *name) { return !strcmp(call, name); }

static void *move(void *unused) {
  struct iovec parts[] = {{data, 1}, {data, bytes - 1}};
  mover_id = gettid();
  long moved = is("send")     ? send(ends[1], data, bytes, 0)
               : is("recv")   ? recv(ends[1], data, bytes, MSG_WAITALL)
               : is("writev") ? writev(ends[1], parts, 2)
                              : write(ends[1], data, bytes);
  REQUIRE(moved == bytes);
  return unused;
}

static int is_blocked(void) {
  char path[64];
  long number = -1;
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", mover_id);
  FILE *file = fopen(path, "r");
  if (!file)
    return 0;
  int is_asleep = fscanf(file, "%ld", &number) == 1;
  fclose(file);
  return is_asleep && (number == SYS_write || number == SYS_writev || number == SYS_sendto ||
                       number == SYS_recvfrom);
}

static int answer_and_read(char *word) {
  return dprintf(1, "%d\n", getpid()) > 0 && scanf("%63s", word) == 1;
}

int main(void) {
  static char word[64], sink[1 << 16];
  while (answer_and_read(call)) {
    REQUIRE((is("send") || is("recv") ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) ==
            0);
    bytes = is("small") || is("recv") ? 100 : sizeof data;
    // A small write blocks only at a full pipe.
    long ahead = is("small") ? fcntl(ends[1], F_GETPIPE_SZ) : 0;
    REQUIRE(!ahead || write(ends[1], data, ahead) == ahead);
    REQUIRE(!is("recv") || write(ends[0], sink, 1) == 1);
    mover_id = 0;
    pthread_t mover = start_thread(move, NULL);
    while (!is_blocked())
      usleep(1000);
    REQUIRE(answer_and_read(word));
    if (is("recv"))
      REQUIRE(write(ends[0], sink, bytes - 1) == bytes - 1);
    else
      for (long left = ahead + bytes, got; left > 0; left -= got)
        REQUIRE((got = read(ends[0], sink, sizeof sink)) > 0);
    join(mover);
  }
}
