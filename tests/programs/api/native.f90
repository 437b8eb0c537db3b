! The Fortran module of the user API.
program native
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use vtop
  implicit none
  character(20) :: padded = "step"
  type(vtop_task) :: parent, child
  type(vtop_profile) :: profile
  integer :: solve, residual, cells, i

  call vtop_name_thread("the Fortran thread")
  solve = vtop_define_region("solve", "Solver")
  residual = vtop_define_level("residual", group="Solver")
  cells = vtop_define_sum("cells", "bytes")
  call vtop_task_create(parent, "parent")
  call vtop_task_create(child, "child", parent)
  do i = 1, 1000
    call vtop_enter(solve)
    call vtop_begin(padded)
    call vtop_sample(residual, real(i, real64))
    call vtop_add(cells, 2_int64)
    call vtop_end("step")
    call vtop_leave(solve)
    call vtop_task_run(child)
    call vtop_task_yield(child)
  end do
  call vtop_task_end(child)
  call vtop_marker("solved")
  call vtop_sent(8_int64, 0_int64)
  call vtop_received(16_int64, 0_int64)
  call vtop_pause()
  call vtop_enter(solve)
  call vtop_leave(solve)
  call vtop_resume()
  call vtop_thread_off()
  if (vtop_is_tracing()) error stop
  call vtop_thread_on()
  if (vtop_is_tracing()) then
    call vtop_reset("solve")
    if (.not. vtop_read("step", profile)) error stop
    if (profile%calls /= 1000) error stop
    call vtop_reset_all()
    if (.not. vtop_read("step", profile)) error stop
    if (profile%calls /= 0) error stop
  end if
end program
