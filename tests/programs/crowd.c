// As many threads as the argument says wait for work, while the first wakes all the time. It prints
// its pid. At each line of stdin all of them work once, and it answers with the longest that it
// has been kept from running since the last, in microseconds.
#include "check.h"
#include <poll.h>

static pthread_barrier_t barrier;

static void *serve(void *unused) {
  for (;;) {
    pthread_barrier_wait(&barrier);
    work(1);
    pthread_barrier_wait(&barrier);
  }
  return unused;
}

int main(int argc, char **argv) {
  int threads = atoi(argv[argc - 1]);
  pthread_barrier_init(&barrier, NULL, threads + 1);
  for (int i = 0; i < threads; i++)
    start_thread(serve, NULL);
  dprintf(1, "%d\n", getpid());
  for (char line[64];;) {
    long longest = 0, before = now_ns();
    for (int is_asked = 0; !is_asked;) {
      is_asked = poll(&(struct pollfd){.events = POLLIN}, 1, 1);
      long now = now_ns();
      longest = now - before > longest ? now - before : longest;
      before = now;
    }
    if (read(0, line, sizeof line) <= 0)
      return 0;
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    dprintf(1, "%ld\n", longest / 1000);
  }
}
