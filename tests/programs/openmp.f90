! A loop, a lock and tasks in Fortran, whose locks have entry points of their own.
program sums
  use omp_lib
  implicit none
  integer :: i, total
  integer(omp_lock_kind) :: lock

  total = 0
  call omp_init_lock(lock)
  !$omp parallel num_threads(2)
  !$omp do schedule(dynamic)
  do i = 1, 50
    call omp_set_lock(lock)
    total = total + i
    call omp_unset_lock(lock)
  end do
  !$omp task
  !$omp atomic
  total = total + 1
  !$omp end task
  !$omp end parallel
  print *, total
  write (0, '(a)') 'calls 2 omp parallel openmp.f90:10', 'calls 50 omp lock openmp.f90:13', &
    'calls 2 omp task openmp.f90:17', 'total 2 omp for'
end program
