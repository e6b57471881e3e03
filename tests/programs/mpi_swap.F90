! Rank 0 waits in a barrier, and the others for its message. The binding is chosen with -DMPIF_H,
! -DUSE_MPI or -DUSE_MPI_F08. Any argument makes the ranks meet in barriers for ever instead.
#if defined USE_MPI_F08 && defined INTEL_MPI
! Intel ships this module for its own compiler only. These are its library's entry points.
module mpi_f08
  implicit none
  type, bind(c) :: mpi_comm
    integer :: handle
  end type
  type, bind(c) :: mpi_status
    integer :: fields(5)
  end type
  type(mpi_comm), parameter :: mpi_comm_world = mpi_comm(int(z'44000000'))
  interface
    subroutine mpi_init(error) bind(c, name='mpi_init_f08_')
      integer :: error
    end subroutine
    subroutine mpi_comm_rank(comm, rank, error) bind(c, name='mpi_comm_rank_f08_')
      import
      type(mpi_comm) :: comm
      integer :: rank, error
    end subroutine
    subroutine mpi_barrier(comm, error) bind(c, name='mpi_barrier_f08_')
      import
      type(mpi_comm) :: comm
      integer :: error
    end subroutine
    subroutine mpi_probe(source, tag, comm, status, error) bind(c, name='mpi_probe_f08_')
      import
      type(mpi_comm) :: comm
      type(mpi_status) :: status
      integer :: source, tag, error
    end subroutine
  end interface
end module
#endif

program swap
#if defined USE_MPI_F08
  use mpi_f08
  implicit none
  type(mpi_status) :: status
#elif defined USE_MPI
  use mpi
  implicit none
  integer :: status(mpi_status_size)
#else
  implicit none
  include 'mpif.h'
  integer :: status(mpi_status_size)
#endif
  integer :: rank, word, error
  call alarm(90, 0)
  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  print '(a, i0, a, i0)', 'rank ', rank, ' pid ', getpid()
  flush (6)
  do while (command_argument_count() > 0)
    call mpi_barrier(mpi_comm_world, error)
  end do
  if (rank == 0) call mpi_barrier(mpi_comm_world, error)
#if defined USE_MPI_F08 && defined INTEL_MPI
  call mpi_probe(0, 0, mpi_comm_world, status, error)
#else
  call mpi_recv(word, 1, mpi_integer, 0, 0, mpi_comm_world, status, error)
#endif
  print *, error
end program
