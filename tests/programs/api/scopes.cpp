// The scope guards of vtop.h and vt_user.h under exceptions, with every other header beside them.
#include "check.h"

#include "apex.h"
#include "vt_plugin_cntr.h"
#include "vt_user.h"
#include "vtop.h"

static_assert(sizeof(vt_plugin_cntr_info) == 904 && sizeof(apex_profile) == 184, "their layouts");
static_assert(offsetof(vt_plugin_cntr_info, finalize) == 96, "VampirTrace's");
static_assert(offsetof(apex_profile, num_threads) == 168, "APEX's");

KEEP static void fail(int depth) {
  VTOP_SCOPE("guarded");
  VT_TRACER("traced")
  if (depth == 0)
    throw 1;
  fail(depth - 1);
}

int main() {
  vtop_region attempt = vtop_define_region("attempt", "Tries");
  for (int i = 0; i < 2000; i++)
    try {
      vtop::Scope scope(attempt);
      fail(2);
    } catch (int) {
      VTOP_SCOPE("caught");
    }
  CALLS(guarded, 6000), CALLS(attempt, 2000), CALLS(caught, 2000);
#ifdef VTRACE
  CALLS(traced, 6000);
#endif
}
