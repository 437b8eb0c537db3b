// The first thread spends nearly all its time within the call that the argument names, and each
// must move all of its bytes, in order. It prints its pid, and answers each line of stdin after two
// more calls.
#include "check.h"
#include <poll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { BYTES = 2 << 20, PIECE = 64 << 10, FIRST_PART = 300001 };

static const char *call;
static char data[BYTES], received[BYTES];
static int ends[2], file;
static _Atomic long calls;

static int is(const char *name) { return !strcmp(call, name); }
static int receives(void) { return is("recv") || is("recvmsg"); }

KEEP static long move(void) {
  char *buffer = receives() ? received : data;
  struct iovec parts[] = {
      {buffer, FIRST_PART}, {buffer, 0}, {buffer + FIRST_PART, BYTES - FIRST_PART}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
  off_t offset = 0;
  return is("write")      ? write(ends[1], data, BYTES)
         : is("writev")   ? writev(ends[1], parts, 3)
         : is("send")     ? send(ends[1], data, BYTES, 0)
         : is("sendmsg")  ? sendmsg(ends[1], &message, MSG_NOSIGNAL)
         : is("sendfile") ? sendfile(ends[1], file, &offset, BYTES)
         : is("recv")     ? recv(ends[1], received, BYTES, MSG_WAITALL)
         : is("recvmsg")  ? recvmsg(ends[1], &message, MSG_WAITALL)
         : is("read")     ? read(file, received, BYTES)
                          : getrandom(received, BYTES, 0);
}

// It makes no call that could be cut short.
static void *other_end(void *unused) {
  static char piece[PIECE];
  for (long at = 0, moved;; at = (at + moved) % BYTES, usleep(300)) {
    long wanted = BYTES - at < PIECE ? BYTES - at : PIECE;
    if (receives()) {
      REQUIRE(poll(&(struct pollfd){.fd = ends[0], .events = POLLOUT}, 1, -1) == 1);
      REQUIRE((moved = send(ends[0], data + at, wanted, MSG_DONTWAIT)) > 0);
    } else {
      REQUIRE((moved = read(ends[0], piece, wanted)) > 0 && !memcmp(piece, data + at, moved));
    }
  }
  return unused;
}

static void *converse(void *unused) {
  char line[64];
  while (dprintf(1, "%d\n", getpid()) > 0 && fgets(line, sizeof line, stdin))
    for (long before = calls; calls < before + 2;)
      usleep(1000);
  _exit(unused != NULL);
}

int main(int argc, char **argv) {
  call = argv[argc - 1];
  for (long i = 0; i < BYTES; i++)
    data[i] = i % 251;
  file = is("read") ? open("/dev/urandom", O_RDONLY) : memfd_create("data", 0);
  REQUIRE(is("read") || write(file, data, BYTES) == BYTES);
  REQUIRE((is("write") ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) == 0);
  start_thread(other_end, NULL);
  start_thread(converse, NULL);
  for (;; calls++) {
    REQUIRE(move() == BYTES);
    REQUIRE(!receives() || !memcmp(received, data, BYTES));
    memset(received, 0, BYTES);
  }
}
