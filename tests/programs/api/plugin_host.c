// The program for probe_plugin.c. It has two threads and a forked child, and with an argument it
// also runs itself meanwhile.
#include "check.h"

typedef double wide __attribute__((vector_size(32)));

__thread long program_ticks;

KEEP static void light(void) { program_ticks += 1; }
KEEP static void heavy(void) { program_ticks += 100, light(), program_ticks += 100; }
KEEP static wide doubled(wide value) { return value + value; }

static void *tick(void *unused) {
  for (int i = 0; i < 10; i++) {
    errno = ERANGE;
    heavy();
    wide result = doubled((wide){1, 2, 3, i});
    REQUIRE(errno == ERANGE && result[0] == 2 && result[3] == 2 * i);
  }
  CALLS(heavy, 10);
  return unused;
}

int main(int argc, char **argv) {
  tick(NULL);
  join(start_thread(tick, NULL));
  pid_t child = fork();
  if (child == 0 && argc > 1)
    execl(argv[0], argv[0], NULL);
  if (child == 0)
    exit(tick(NULL) != NULL);
  wait_for_success(child);
}
