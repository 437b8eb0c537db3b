// Three quarters of the time in a nest of two loops, and a quarter in one that calls.
#include <time.h>

static volatile unsigned sink;

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

__attribute__((noipa)) void leaf(void) {
  for (int i = 0; i < 100000; i++)
    sink += i;
}

__attribute__((noipa)) void work(double seconds) {
  double start = cpu_seconds();
  while (cpu_seconds() < start + 0.75 * seconds) {
    for (int i = 0; i < 100000; i++)
      sink += i;
  }
  while (cpu_seconds() < start + seconds)
    leaf();
  sink++;
}

int main(void) { work(0.8); }
