// Calls at known depths and on known paths, for filters to pick from.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

static volatile int sink;

FUNCTION void dot(void) { sink++; }
FUNCTION void axpy(void) { sink++; }
FUNCTION void mat_load(void) { sink++; }
FUNCTION void halo_x(void) { sink++; }
FUNCTION void format(void) { sink++; }
FUNCTION void parse(void) { sink++; }
// Each of these two ends in a tail call.
FUNCTION void log_x(void) { format(); }
FUNCTION void setup(void) { parse(); }

FUNCTION void walk(int depth) {
  if (depth > 1)
    walk(depth - 1);
  sink++;
}

FUNCTION void slow(void) {
  usleep(20000);
  dot();
  sink++;
}

FUNCTION void *help(void *unused) {
  pthread_setname_np(pthread_self(), "helper");
  for (int i = 0; i < 7; i++)
    halo_x();
  return unused;
}

FUNCTION void round_of_calls(void) {
  for (int i = 0; i < 1000; i++) {
    dot();
    log_x();
  }
  sink++;
}

// With `serve`, it makes one round of calls for each line that it reads.
int main(int count, char **arguments) {
  if (count > 1 && strcmp(arguments[1], "serve") == 0) {
    char line[16];
    for (puts("ready"); fflush(stdout) == 0 && fgets(line, sizeof line, stdin); puts("done"))
      round_of_calls();
    return 0;
  }
  for (int i = 0; i < 5; i++)
    dot();
  axpy();
  mat_load();
  log_x();
  format();
  walk(3);
  setup();
  parse();
  slow();
  halo_x();
  pthread_t helper;
  return pthread_create(&helper, NULL, help, NULL) || pthread_join(helper, NULL);
}
