// `calls SHAPE N` makes N calls, or nearly, of small functions of one shape, and prints how many.
// Each of THREADS threads does so. With READS_CLOCK, each call reads the processor's clock twice.
#include "check.h"

#include <pthread.h>

#ifndef THREADS
#define THREADS 1
#endif

#if !defined(READS_CLOCK)
#define TICK()
#elif defined(__x86_64__)
#define TICK() __asm__ volatile("rdtsc" ::: "rax", "rdx")
#else
#define TICK() __asm__ volatile("mrs x9, cntvct_el0" ::: "x9")
#endif

#define RETURN(result)                                                                             \
  TICK();                                                                                          \
  long returned = (result);                                                                        \
  TICK();                                                                                          \
  return returned

KEEP static long leaf(long value) { RETURN(value * 5 + (value >> 7)); }

// Saves registers and makes a call, as most functions do.
KEEP static long framed(long value) { RETURN(leaf(value) ^ value); }

KEEP static long tree(long depth) {
  TICK();
  long nodes = 0;
  if (depth != 0) {
    nodes = tree(depth - 1) + tree(depth - 1);
    OPAQUE(nodes);
  }
  TICK();
  return nodes + 1;
}

#define EIGHT(each, prefix)                                                                        \
  each(prefix##0) each(prefix##1) each(prefix##2) each(prefix##3) each(prefix##4) each(prefix##5)  \
      each(prefix##6) each(prefix##7)
#define MANY(each) EIGHT(each, 1) EIGHT(each, 2) EIGHT(each, 3) EIGHT(each, 4)
#define DEFINE(n)                                                                                  \
  KEEP static long handler##n(long value) { RETURN(value * 5 + (value >> 7) + n); }
#define LIST(n) handler##n,
MANY(DEFINE)
static long (*const handlers[])(long) = {MANY(LIST)};

static void *make_calls(void *arguments) {
  char **argv = arguments;
  long wanted = atol(argv[2]), made = 0, value = 1;
  if (!strcmp(argv[1], "leaf"))
    for (; made < wanted; made++)
      value = leaf(value);
  else if (!strcmp(argv[1], "nested"))
    for (; made < wanted; made += 2)
      value = framed(value);
  else if (!strcmp(argv[1], "recursive"))
    while (made < wanted)
      made += tree(9);
  else if (!strcmp(argv[1], "indirect"))
    for (; made < wanted; made++)
      value = handlers[made % 32](value);
  OPAQUE(value);
  return (void *)made;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  pthread_t others[THREADS];
  for (int i = 1; i < THREADS; i++)
    REQUIRE(!pthread_create(&others[i], NULL, make_calls, argv));
  long made = (long)make_calls(argv);
  for (int i = 1; i < THREADS; i++)
    pthread_join(others[i], NULL);
  printf("%ld\n", made);
}
