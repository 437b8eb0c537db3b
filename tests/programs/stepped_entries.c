// Unwinds from every instruction of the functions of the processor's entries.s.
#include "check.h"
#include <entries.h>
#include <stepping.h>
#include <unwind.h>

#define FUNCTIONS(each) STEPPED(each) each(packed_first)

#define DECLARE(name) long name(long, long (*)(long));
FUNCTIONS(DECLARE)

int main(void);

static _Unwind_Reason_Code look_for_main(struct _Unwind_Context *frame, void *found) {
  *(int *)found |= _Unwind_GetRegionStart(frame) == (uintptr_t)main;
  return _URC_NO_REASON;
}

static void unwind(void) {
  int found = 0;
  _Unwind_Backtrace(look_for_main, &found);
  REQUIRE(found);
}

KEEP static void step_through(long (*function)(long, long (*)(long))) {
  START_STEPPING();
  function(3, work);
  STOP_STEPPING();
}

int main(void) {
  step_with(unwind);
#define STEP(name) step_through(name), CALLS(name, 1);
  FUNCTIONS(STEP)
}
