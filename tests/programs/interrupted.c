// A signal at each instruction of a call in turn.
#include "check.h"
#include <stepping.h>
#include <unwind.h>

static volatile long steps_left;
static long interruptions, calls;
static void (*on_interruption)(void);

static void count_down(void) {
  if (steps_left-- == 0)
    interruptions++, on_interruption();
}

KEEP static long outer(long value) { return work(value) + 1; }

KEEP static void step_through_a_call(void) {
  START_STEPPING();
  long result = outer(1);
  STOP_STEPPING();
  REQUIRE(result == 5);
}

KEEP static void interrupt_everywhere(void (*action)(void)) {
  on_interruption = action;
  step_with(count_down);
  count_down(), outer(0), calls++;
  for (long step = 0; step == 0 || steps_left < 0; step++, calls++) {
    steps_left = step;
    step_through_a_call();
  }
  REQUIRE(interruptions > 8);
  CALLS(outer, calls), CALLS(work, calls);
}

static void call_the_same_function(void) {
  REQUIRE(outer(2) == 8);
  calls++;
}

static _Unwind_Reason_Code look_for_caller(struct _Unwind_Context *frame, void *found) {
  *(int *)found |= _Unwind_GetRegionStart(frame) == (uintptr_t)interrupt_everywhere;
  return _URC_NO_REASON;
}

static void unwind(void) {
  int found = 0;
  _Unwind_Backtrace(look_for_caller, &found);
  REQUIRE(found);
}

static void a_handler_reenters_at_any_instruction(void) {
  interrupt_everywhere(call_the_same_function);
}

static void a_handler_unwinds_from_any_instruction(void) { interrupt_everywhere(unwind); }

int main(int argc, char **argv) {
  SCENARIO(a_handler_reenters_at_any_instruction);
  SCENARIO(a_handler_unwinds_from_any_instruction);
  return 2;
}
