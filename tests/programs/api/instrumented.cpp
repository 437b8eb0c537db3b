// For -finstrument-functions: every call in the source is counted once, inlined or not.
#include "check.h"

#include <setjmp.h>

#define INLINED static inline __attribute__((always_inline))

INLINED long twice(long value) { return work(value) + work(value); }
static long sometimes_inlined(long value) { return twice(value) + 1; }
// An optimiser makes a clone of it for the constant.
__attribute__((noinline)) static long scaled(long value, long by) { return work(value) * by; }
KEEP static long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

static jmp_buf back;
KEEP static void leave(bool throws) { throws ? throw 1 : longjmp(back, 1); }
INLINED void left_early(bool throws) { leave(throws); }
KEEP static void host(bool throws) { left_early(throws); }
KEEP static void jump_out() {
  if (!setjmp(back))
    host(false);
}
KEEP static void throw_out() {
  try {
    host(true);
  } catch (int) {
  }
}

int main() {
  for (int i = 0; i < 200; i++)
    jump_out(), throw_out();
  long (*pointer)(long) = sometimes_inlined, sum = fibonacci(15);
  OPAQUE(pointer);
  for (long i = 0; i < 20000; i++)
    sum += sometimes_inlined(i) + pointer(i) + scaled(i, 7);
  printf("%ld\n", sum);
  CALLS(twice, 40000), CALLS(sometimes_inlined, 40000), CALLS(scaled, 20000);
  CALLS(work, 100000), CALLS(fibonacci, 1973), CALLS(left_early, 400), CALLS(host, 400);
}
