// A thread that never leaves its loop checks that SVE's registers stay whole. Another answers each
// line with the pid, once the first has gone round again.
#include "check.h"

static volatile long rounds;

static void *serve(void *unused) {
  char line[64];
  do {
    for (long before = rounds; rounds == before;)
      usleep(1000);
    work(dprintf(1, "%d\n", getpid()));
  } while (fgets(line, sizeof line, stdin));
  exit(0);
  return unused;
}

int main(void) {
  start_thread(serve, NULL);
  __asm__ volatile(".arch_extension sve; index z0.d, 1, 3; index z31.d, 5, 7; ptrue p15.h, vl3;"
                   "1: ptrue p0.b; index z1.d, 1, 3; cmpne p1.d, p0/z, z0.d, z1.d; b.any 2f;"
                   "index z1.d, 5, 7; cmpne p1.d, p0/z, z31.d, z1.d; b.any 2f;"
                   "ptrue p1.h, vl3; eors p1.b, p0/z, p1.b, p15.b; b.any 2f;"
                   "ldr x9, %0; add x9, x9, 1; str x9, %0; b 1b; 2:"
                   : "+Q"(rounds)
                   :
                   : "x9", "v0", "v1", "v31", "cc");
  REQUIRE(!"the vectors are as they were");
}
