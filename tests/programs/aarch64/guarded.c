// Prints whether a call that misses a function's landing pad is refused, and whether return
// addresses are signed. vtop must leave both as they are.
#include "check.h"
#include <setjmp.h>

static sigjmp_buf refused;

static void on_illegal(int signal) { siglongjmp(refused, signal); }

KEEP static long target(long value) { return value + 1; }

// A signature of 7 bits may be zero, but not at every depth of the stack.
KEEP static int is_signed(int depth) {
  int deeper = depth > 0 && is_signed(depth - 1);
  work(depth);
  return deeper || ((volatile uint64_t *)__builtin_frame_address(0))[1] >> 48 != 0;
}

int main(void) {
  signal(SIGILL, on_illegal);
  long (*volatile call)(long) = target;
  REQUIRE(call(1) == 2);
  call = (long (*)(long))((char *)target + 4);
  if (sigsetjmp(refused, 1))
    puts("guarded");
  else
    call(1);
  if (is_signed(9))
    puts("signed");
  CALLS(work, 10);
}
