// A program that knows only the declarations of VampirTrace's user API, and no header of vtop's.
#include "check.h"

typedef unsigned u;
typedef const char *str;
void VT_User_start__(str, str, int), VT_User_end__(str), VT_User_start2__(u), VT_User_end2__(u);
u VT_User_def__(str, str, str, int);
void VT_User_trace_on__(void), VT_User_trace_off__(void), VT_User_buffer_flush__(void);
int VT_User_is_trace_on__(void);
void VT_User_timesync__(void), VT_User_update_counter__(void);
void VT_User_set_rewind_mark__(void), VT_User_rewind__(void);
u VT_User_count_group_def__(str), VT_User_count_def__(str, str, int, u);
void VT_User_count_signed_val__(u, long long), VT_User_count_unsigned_val__(u, unsigned long long);
void VT_User_count_float_val__(u, float), VT_User_count_double_val__(u, double);
u VT_User_marker_def__(str, int), VT_User_msg_comm_def__(str);
void VT_User_marker__(u, str), VT_User_comment__(str), VT_User_comment_def__(str);
void VT_User_msg_send__(u, u, u), VT_User_msg_recv__(u, u, u);

int main(void) {
  u solve = VT_User_def__("solve", "Solver", "solver.c", 12);
  REQUIRE(solve == VT_User_def__("solve", "Solver", "solver.c", 12));
  u group = VT_User_count_group_def__("Solver");
  u residual = VT_User_count_def__("residual", "#", 4, group);
  for (int i = 1; i <= 1000; i++) {
    VT_User_start2__(solve);
    VT_User_start__("step", NULL, 0);
    VT_User_count_double_val__(residual, i);
    VT_User_end__("the name is ignored");
    VT_User_end2__(0);
  }
  u mixed = VT_User_count_def__("mixed", "J", 1, -1);
  VT_User_count_signed_val__(mixed, -3), VT_User_count_float_val__(mixed, 0.5f);
  VT_User_count_unsigned_val__(mixed, 1ull << 63);
  VT_User_trace_off__();
  REQUIRE(!VT_User_is_trace_on__());
  VT_User_start2__(solve), work(0), VT_User_end2__(solve);
  VT_User_trace_on__();
  REQUIRE(VT_User_is_trace_on__());
  VT_User_marker__(VT_User_marker_def__("state", 2), "solved");
  VT_User_comment__("a comment"), VT_User_comment_def__("on the trace");
  VT_User_msg_send__(VT_User_msg_comm_def__("pipe"), 1, 8), VT_User_msg_recv__(-1, 1, 16);
  VT_User_buffer_flush__(), VT_User_timesync__(), VT_User_update_counter__();
  VT_User_set_rewind_mark__(), VT_User_rewind__(), VT_User_rewind__();
  do_work(10);
  CALLS(solve, 1000), CALLS(step, 1000);
}
