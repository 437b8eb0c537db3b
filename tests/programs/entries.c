// Calls the functions of the processor's entries.s.
#include "check.h"
#include <entries.h>

enum { ROUNDS = 20000 };

#define DECLARE(name) long name(long, long (*)(long));
PATCHABLE(DECLARE)
AWKWARD(DECLARE)

#define RUN(name)                                                                                  \
  sum = 0;                                                                                         \
  for (long i = 0; i < ROUNDS; i++)                                                                \
    sum = sum * 31 + name(i % 10, work);                                                           \
  dprintf(1, "%s %lx\n", #name, sum);
#define EXACT(name) RUN(name) CALLS(name, ROUNDS);
#define PERHAPS(name) RUN(name) EXACT_OR_UNCOUNTED(name, ROUNDS);

int main(void) {
  unsigned long sum;
  PATCHABLE(EXACT)
  AWKWARD(PERHAPS)
  CALLS(jump_target, TO_JUMP_TARGET * ROUNDS), CALLS(work, TO_WORK * ROUNDS);
}
