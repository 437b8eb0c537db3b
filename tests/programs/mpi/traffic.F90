! MPI traffic of known amounts through one of Fortran's bindings: -DHEADER, -DMODULE or -DF08.
! It needs three ranks, which state what they have sent as traffic.c does.

#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif

program traffic
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  integer :: rank, next, previous, e, i, size, unit
  integer :: out(100), in(100), counts(3), same(3), at(3)
  integer, volatile :: exposed(100)
  integer(MPI_ADDRESS_KIND) :: place(1), value
  double precision :: time
  logical :: flag
  character(20) :: name
  HANDLE(MPI_Comm) :: world, backwards
  HANDLE(MPI_Request) :: requests(2)
  HANDLE(MPI_Datatype) :: absolute
  HANDLE(MPI_Win) :: window

  call MPI_Init(e)
  world = MPI_COMM_WORLD
  call MPI_Comm_rank(world, rank, e)
  call MPI_Comm_size(world, size, e)
  write (name, '(a, i0)') 'stated.', rank
  open (newunit=unit, file=name)
  time = MPI_Wtime()
  call MPI_Comm_get_attr(world, MPI_TAG_UB, value, flag, e)
  call calls('Init'); call calls('Comm_rank'); call calls('Comm_size')
  call calls('Wtime'); call calls('Comm_get_attr')
  if (size /= 3 .or. .not. flag .or. time < 0) error stop 'the job is not as asked for'
  next = mod(rank + 1, 3)
  previous = mod(rank + 2, 3)
  out = rank

  do i = 1, 20
    call MPI_Irecv(in, 100, MPI_INTEGER, MPI_ANY_SOURCE, i, world, requests(1), e)
    call MPI_Isend(out, i, MPI_INTEGER, next, i, world, requests(2), e)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
    call calls('Irecv'); call calls('Isend'); call calls('Waitall'); call sends(next, i)
  end do

  ! A binding may describe such a section by a datatype of its own.
  call MPI_Sendrecv(out(1:20:2), 10, MPI_INTEGER, previous, 30, in, 10, MPI_INTEGER, next, 30, &
                    world, MPI_STATUS_IGNORE, e)
  call calls('Sendrecv'); call sends(previous, 10)

  call MPI_Get_address(out, place(1), e)
  call MPI_Type_create_hindexed(1, [6], place, MPI_INTEGER, absolute, e)
  call MPI_Type_commit(absolute, e)
  call MPI_Comm_split(world, 0, -rank, backwards, e)
  call MPI_Send(MPI_BOTTOM, 1, absolute, 2 - next, 31, backwards, e)
  call MPI_Recv(in, 6, MPI_INTEGER, MPI_ANY_SOURCE, 31, backwards, MPI_STATUS_IGNORE, e)
  if (in(6) /= previous) error stop 'a message is wrong'
  call calls('Get_address'); call calls('Type_create_hindexed'); call calls('Type_commit')
  call calls('Comm_split'); call calls('Send'); call calls('Recv'); call sends(next, 6)

  call MPI_Send_init(out, 7, MPI_INTEGER, next, 32, world, requests(1), e)
  call MPI_Recv_init(in, 7, MPI_INTEGER, previous, 32, world, requests(2), e)
  call calls('Send_init'); call calls('Recv_init')
  do i = 1, 2
    call MPI_Startall(2, requests, e)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, e)
    call calls('Startall'); call calls('Waitall'); call sends(next, 7)
  end do

  in = 1
  call MPI_Allreduce(MPI_IN_PLACE, in, 5, MPI_INTEGER, MPI_SUM, world, e)
  if (in(5) /= 3) error stop 'a sum is wrong'
  call collective('Allreduce', 20, 20)
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 2, MPI_INTEGER, world, e)
  call collective('Allgather', 8, 24)
  counts = [1, 2, 3]
  same = rank + 1
  at = [0, 10, 20]
  call MPI_Alltoallv(out, counts, at, MPI_INTEGER, in, same, at, MPI_INTEGER, world, e)
  call collective('Alltoallv', 24, 12*(rank + 1))

  call MPI_Win_create(exposed, 400_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, backwards, window, e)
  call MPI_Win_fence(0, window, e)
  call MPI_Put(out, 3, MPI_INTEGER, 2 - next, 0_MPI_ADDRESS_KIND, 3, MPI_INTEGER, window, e)
  call MPI_Win_fence(0, window, e)
  call MPI_Win_free(window, e)
  write (unit, '(a, 4(1x, i0))') 'transfer', rank, next, 12, 0
  call calls('Win_create'); call calls('Put'); call calls('Win_free')
  call calls('Win_fence'); call calls('Win_fence')

  call calls('Finalize')
  call MPI_Finalize(e)

contains

  subroutine calls(function)
    character(*), intent(in) :: function
    write (unit, '(2a)') 'call MPI_', function
  end subroutine

  subroutine sends(to, integers)
    integer, intent(in) :: to, integers
    write (unit, '(a, 3(1x, i0))') 'message', rank, to, 4*integers
  end subroutine

  subroutine collective(function, sent, received)
    character(*), intent(in) :: function
    integer, intent(in) :: sent, received
    call calls(function)
    write (unit, '(2a, 2(1x, i0))') 'collective MPI_', function, sent, received
  end subroutine

end program
