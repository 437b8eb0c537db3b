! vtop's user API for Fortran. See docs/api.md.
!
! Compile this file with the program. It needs no vtop to link or run: the first call looks for one,
! and without it each later call returns at once. Trailing blanks are no part of a name.
module vtop
  use, intrinsic :: iso_c_binding
  implicit none
  private

  ! It may be copied between its calls, and needs no freeing.
  type, bind(c), public :: vtop_task
    integer(c_int64_t) :: opaque(3) = 0
  end type

  ! Times are in nanoseconds. For a level, `calls` counts its samples and `self` is the last one.
  type, bind(c), public :: vtop_profile
    integer(c_int64_t) :: calls = 0
    real(c_double) :: total = 0, self = 0, min = 0, max = 0, sum_of_squares = 0
    integer(c_int32_t) :: is_counter = 0, is_estimate = 0
  end type

  public :: vtop_begin, vtop_end, vtop_define_region, vtop_enter, vtop_leave
  public :: vtop_task_create, vtop_task_run, vtop_task_yield, vtop_task_end
  public :: vtop_define_level, vtop_sample, vtop_define_sum, vtop_add, vtop_sent, vtop_received
  public :: vtop_marker, vtop_name_thread
  public :: vtop_pause, vtop_resume, vtop_thread_off, vtop_thread_on, vtop_is_tracing
  public :: vtop_reset, vtop_reset_all, vtop_read

  type, bind(c) :: text
    type(c_ptr) :: start
    integer(c_size_t) :: length
  end type

  ! `struct vtop_api` of vtop.h.
  type, bind(c) :: table
    type(c_funptr) :: define_region, enter, leave, begin, end
    type(c_funptr) :: task_create, task_run, task_yield, task_end
    type(c_funptr) :: define_counter, sample, add, message, marker, name_thread
    type(c_funptr) :: set_tracing, set_thread_tracing, is_tracing, reset, reset_all, read_profile
  end type

  ! Threads that look for vtop at the same time store the same.
  type(table), pointer :: api => null()
  logical :: is_absent = .false.

  interface
    type(c_ptr) function dlsym(library, name) bind(c)
      import
      type(c_ptr), value :: library
      character(kind=c_char) :: name(*)
    end function
  end interface

  abstract interface
    integer(c_int32_t) function defines(name, first, second, number) bind(c)
      import
      type(text), value :: name, first, second
      integer(c_int32_t), value :: number
    end function
    integer(c_int32_t) function begins(name, file, line) bind(c)
      import
      type(text), value :: name
      type(c_ptr), value :: file
      integer(c_int32_t), value :: line
    end function
    integer(c_int32_t) function reads(name, profile) bind(c)
      import
      type(text), value :: name
      type(vtop_profile) :: profile
    end function
    integer(c_int32_t) function answers() bind(c)
      import
    end function
    subroutine takes_nothing() bind(c)
    end subroutine
    subroutine takes_number(number) bind(c)
      import
      integer(c_int32_t), value :: number
    end subroutine
    subroutine takes_text(name) bind(c)
      import
      type(text), value :: name
    end subroutine
    subroutine takes_task(task) bind(c)
      import
      type(vtop_task) :: task
    end subroutine
    subroutine creates(task, name, parent) bind(c)
      import
      type(vtop_task) :: task
      type(text), value :: name
      type(c_ptr), value :: parent
    end subroutine
    subroutine samples(id, value) bind(c)
      import
      integer(c_int32_t), value :: id
      real(c_double), value :: value
    end subroutine
    subroutine adds(id, amount) bind(c)
      import
      integer(c_int32_t), value :: id
      integer(c_int64_t), value :: amount
    end subroutine
    subroutine passes(is_received, bytes, id) bind(c)
      import
      integer(c_int32_t), value :: is_received
      integer(c_int64_t), value :: bytes, id
    end subroutine
  end interface

contains

  logical function has_vtop()
    type(c_ptr) :: found
    has_vtop = .false.
    if (is_absent) return
    if (.not. associated(api)) then
      found = dlsym(c_null_ptr, "vtop_api_1" // c_null_char)
      is_absent = .not. c_associated(found)
      if (is_absent) return
      call c_f_pointer(found, api)
    end if
    has_vtop = .true.
  end function

  type(text) function text_of(string)
    character(*), intent(in), optional, target :: string
    text_of = text(c_null_ptr, 0)
    if (present(string)) text_of = text(c_loc(string), len_trim(string, c_size_t))
  end function

  subroutine vtop_begin(name)
    character(*), intent(in), target :: name
    procedure(begins), pointer :: routine
    integer(c_int32_t) :: region
    if (.not. has_vtop()) return
    call c_f_procpointer(api%begin, routine)
    region = routine(text_of(name), c_null_ptr, 0_c_int32_t)
  end subroutine

  subroutine vtop_end(name)
    character(*), intent(in), target :: name
    procedure(takes_text), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%end, routine)
    call routine(text_of(name))
  end subroutine

  integer(c_int32_t) function vtop_define_region(name, group)
    character(*), intent(in), target :: name
    character(*), intent(in), optional, target :: group
    procedure(defines), pointer :: routine
    vtop_define_region = 0
    if (.not. has_vtop()) return
    call c_f_procpointer(api%define_region, routine)
    vtop_define_region = routine(text_of(name), text_of(group), text_of(), 0_c_int32_t)
  end function

  subroutine vtop_enter(region)
    integer(c_int32_t), intent(in) :: region
    procedure(takes_number), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%enter, routine)
    call routine(region)
  end subroutine

  subroutine vtop_leave(region)
    integer(c_int32_t), intent(in) :: region
    procedure(takes_number), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%leave, routine)
    call routine(region)
  end subroutine

  subroutine vtop_task_create(task, name, parent)
    type(vtop_task), intent(inout) :: task
    character(*), intent(in), target :: name
    type(vtop_task), intent(in), optional, target :: parent
    procedure(creates), pointer :: routine
    type(c_ptr) :: address
    if (.not. has_vtop()) return
    address = c_null_ptr
    if (present(parent)) address = c_loc(parent)
    call c_f_procpointer(api%task_create, routine)
    call routine(task, text_of(name), address)
  end subroutine

  subroutine vtop_task_run(task)
    type(vtop_task), intent(inout) :: task
    procedure(takes_task), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%task_run, routine)
    call routine(task)
  end subroutine

  subroutine vtop_task_yield(task)
    type(vtop_task), intent(inout) :: task
    procedure(takes_task), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%task_yield, routine)
    call routine(task)
  end subroutine

  subroutine vtop_task_end(task)
    type(vtop_task), intent(inout) :: task
    procedure(takes_task), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%task_end, routine)
    call routine(task)
  end subroutine

  integer(c_int32_t) function vtop_define_level(name, unit, group)
    character(*), intent(in), target :: name
    character(*), intent(in), optional, target :: unit, group
    procedure(defines), pointer :: routine
    vtop_define_level = 0
    if (.not. has_vtop()) return
    call c_f_procpointer(api%define_counter, routine)
    vtop_define_level = routine(text_of(name), text_of(unit), text_of(group), 0_c_int32_t)
  end function

  subroutine vtop_sample(level, value)
    integer(c_int32_t), intent(in) :: level
    real(c_double), intent(in) :: value
    procedure(samples), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%sample, routine)
    call routine(level, value)
  end subroutine

  integer(c_int32_t) function vtop_define_sum(name, unit, group)
    character(*), intent(in), target :: name
    character(*), intent(in), optional, target :: unit, group
    procedure(defines), pointer :: routine
    vtop_define_sum = 0
    if (.not. has_vtop()) return
    call c_f_procpointer(api%define_counter, routine)
    vtop_define_sum = routine(text_of(name), text_of(unit), text_of(group), 1_c_int32_t)
  end function

  subroutine vtop_add(sum, amount)
    integer(c_int32_t), intent(in) :: sum
    integer(c_int64_t), intent(in) :: amount
    procedure(adds), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%add, routine)
    call routine(sum, amount)
  end subroutine

  subroutine vtop_sent(bytes, id)
    integer(c_int64_t), intent(in) :: bytes, id
    procedure(passes), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%message, routine)
    call routine(0_c_int32_t, bytes, id)
  end subroutine

  subroutine vtop_received(bytes, id)
    integer(c_int64_t), intent(in) :: bytes, id
    procedure(passes), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%message, routine)
    call routine(1_c_int32_t, bytes, id)
  end subroutine

  subroutine vtop_marker(note)
    character(*), intent(in), target :: note
    procedure(takes_text), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%marker, routine)
    call routine(text_of(note))
  end subroutine

  subroutine vtop_name_thread(name)
    character(*), intent(in), target :: name
    procedure(takes_text), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%name_thread, routine)
    call routine(text_of(name))
  end subroutine

  subroutine vtop_pause()
    procedure(takes_number), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%set_tracing, routine)
    call routine(0_c_int32_t)
  end subroutine

  subroutine vtop_resume()
    procedure(takes_number), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%set_tracing, routine)
    call routine(1_c_int32_t)
  end subroutine

  subroutine vtop_thread_off()
    procedure(takes_number), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%set_thread_tracing, routine)
    call routine(0_c_int32_t)
  end subroutine

  subroutine vtop_thread_on()
    procedure(takes_number), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%set_thread_tracing, routine)
    call routine(1_c_int32_t)
  end subroutine

  logical function vtop_is_tracing()
    procedure(answers), pointer :: routine
    vtop_is_tracing = .false.
    if (.not. has_vtop()) return
    call c_f_procpointer(api%is_tracing, routine)
    vtop_is_tracing = routine() /= 0
  end function

  subroutine vtop_reset(name)
    character(*), intent(in), target :: name
    procedure(takes_text), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%reset, routine)
    call routine(text_of(name))
  end subroutine

  subroutine vtop_reset_all()
    procedure(takes_nothing), pointer :: routine
    if (.not. has_vtop()) return
    call c_f_procpointer(api%reset_all, routine)
    call routine()
  end subroutine

  logical function vtop_read(name, profile)
    character(*), intent(in), target :: name
    type(vtop_profile), intent(inout) :: profile
    procedure(reads), pointer :: routine
    vtop_read = .false.
    if (.not. has_vtop()) return
    call c_f_procpointer(api%read_profile, routine)
    vtop_read = routine(text_of(name), profile) /= 0
  end function
end module
