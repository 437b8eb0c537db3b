! VampirTrace's macros for Fortran, doing what vampirtrace.c does.
#include "vt_user.inc"
program vampirtrace
  implicit none
  character(20) :: padded = "step"
  integer :: solve, group, residual, mixed, marker, pipe, is_on, i

  VT_USER_DEF("solve", "Solver", "", 0, solve)
  VT_COUNT_GROUP_DEF("Solver", group)
  VT_COUNT_DEF("residual", "#", VT_COUNT_TYPE_DOUBLE, group, residual)
  do i = 1, 1000
    VT_USER_START2(solve)
    VT_USER_START(padded)
    VT_COUNT_DOUBLE_VAL(residual, dble(i))
    VT_USER_END(padded)
    VT_USER_END2(solve)
  end do
  VT_COUNT_DEF("mixed", "J", VT_COUNT_TYPE_INTEGER, VT_COUNT_DEFGROUP, mixed)
  VT_COUNT_INTEGER_VAL(mixed, -3)
  VT_COUNT_REAL_VAL(mixed, 0.5)
  VT_COUNT_INTEGER8_VAL(mixed, huge(1_8))
  VT_OFF()
  VT_IS_ON(is_on)
  if (is_on /= 0) error stop
  VT_USER_START2(solve)
  VT_USER_END2(solve)
  VT_ON()
  VT_MARKER_DEF("state", VT_MARKER_TYPE_WARNING, marker)
  VT_MARKER(marker, "solved")
  VT_COMMENT("a comment")
  VT_COMMENT_DEF("on the trace")
  VT_COMM_DEF("pipe", pipe)
  VT_SEND(pipe, 1, 8)
  VT_RECV(VT_COMM_WORLD, 1, 16)
  VT_BUFFER_FLUSH()
  VT_TIMESYNC()
  VT_UPDATE_COUNTER()
  VT_SET_REWIND_MARK()
  VT_REWIND()
end program
