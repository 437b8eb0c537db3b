// A personality routine that reads the frame of personality.s through `_Unwind_GetCFA`.
#include "check.h"
#include <unwind.h>

enum { ROUNDS = 1000, STATE = 0x12345678 };

long interpret(void (*function)(void), long state);

// The frame goes on as if its call had returned.
_Unwind_Reason_Code personality(int version, _Unwind_Action actions, _Unwind_Exception_Class class,
                                struct _Unwind_Exception *thrown, struct _Unwind_Context *frame) {
  (void)version, (void)class, (void)thrown;
  REQUIRE(*(long *)_Unwind_GetCFA(frame) == STATE);
  return actions & _UA_SEARCH_PHASE ? _URC_HANDLER_FOUND : _URC_INSTALL_CONTEXT;
}

KEEP static void raise_error(void) {
  static struct _Unwind_Exception error;
  _Unwind_RaiseException(&error);
  abort();
}

int main(void) {
  for (int i = 0; i < ROUNDS; i++)
    REQUIRE(interpret(raise_error, STATE) == STATE);
  CALLS(interpret, ROUNDS), COUNTED(raise_error, ROUNDS);
}
