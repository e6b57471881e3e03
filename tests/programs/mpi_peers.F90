! The point-to-point calls of mpi_peers.c, with the same arguments. The binding is chosen with
! -DMPIF_H, -DUSE_MPI or -DUSE_MPI_F08.
#ifdef USE_MPI_F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
program peers
#if defined USE_MPI_F08
  use mpi_f08
  implicit none
  type(mpi_status) :: status, statuses(3)
#else
#ifdef USE_MPI
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif
  integer :: status(mpi_status_size), statuses(mpi_status_size, 3)
#endif
  integer, parameter :: unwanted_tag = 1, large = 2**24
  HANDLE(mpi_comm) :: comms(0:4), comm
  HANDLE(mpi_request) :: requests(3)
  HANDLE(mpi_message) :: message
  integer :: rank, peer, known, tag, which, error, word(1), other(1)
  integer, save :: block(large)

  call alarm(180, 0)
  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  comms(0) = mpi_comm_world
  call mpi_comm_dup(mpi_comm_world, comms(1), error)
  call mpi_comm_split(mpi_comm_world, 0, -rank, comms(2), error)
  call mpi_comm_split(mpi_comm_world, mod(rank, 2), rank, comms(3), error)
  call mpi_comm_set_name(comms(3), 'parity', error)
  call mpi_intercomm_create(comms(3), 0, mpi_comm_world, 1 - mod(rank, 2), 0, comms(4), error)
  call mpi_barrier(mpi_comm_world, error)
  print '(a, i0, a, i0)', 'rank ', rank, ' pid ', getpid()
  flush (6)

  comm = comms(own(2))
  peer = merge(mpi_any_source, own(3), own(3) < 0)
  known = merge(mpi_proc_null, peer, own(3) < 0)
  tag = merge(mpi_any_tag, own(4), own(4) < 0)
  requests = mpi_request_null
  select case (own(1))
  case (0)
    call mpi_recv(word, 1, mpi_integer, peer, tag, comm, status, error)
  case (1)
    call mpi_ssend(word, 1, mpi_integer, peer, tag, comm, error)
  case (2)
    call mpi_send(block, large, mpi_integer, peer, tag, comm, error)
  case (3)
    call mpi_probe(peer, tag, comm, status, error)
  case (4)
    call mpi_mprobe(peer, tag, comm, message, status, error)
  case (5)
    call mpi_sendrecv(other, 1, mpi_integer, known, unwanted_tag, word, 1, mpi_integer, peer, &
                      tag, comm, status, error)
  case (6)
    call mpi_sendrecv_replace(word, 1, mpi_integer, known, unwanted_tag, peer, tag, comm, status, &
                              error)
  case (7)
    call mpi_sendrecv(block, large, mpi_integer, peer, tag, word, 1, mpi_integer, mpi_proc_null, &
                      0, comm, status, error)
  case (8)
    call mpi_irecv(word, 1, mpi_integer, peer, tag, comm, requests(1), error)
    call mpi_wait(requests(1), status, error)
  case (9)
    call mpi_issend(word, 1, mpi_integer, peer, tag, comm, requests(1), error)
    call mpi_wait(requests(1), status, error)
  case (10)
    call mpi_isend(other, 1, mpi_integer, mpi_proc_null, unwanted_tag, comm, requests(1), error)
    call mpi_irecv(word, 1, mpi_integer, peer, tag, comm, requests(3), error)
    call mpi_waitall(3, requests, statuses, error)
  case (11)
    call mpi_irecv(word, 1, mpi_integer, peer, tag, comm, requests(2), error)
    call mpi_waitany(3, requests, which, status, error)
  end select
  print *, error
contains
  integer function own(position)
    integer, intent(in) :: position
    character(16) :: text
    call get_command_argument(4 * rank + position, text)
    read (text, *) own
  end function
end program
