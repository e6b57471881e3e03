/* Each rank blocks in the call that its own four arguments name: the call, the communicator, the
 * peer's rank in it, and the tag. -1 is any peer or any tag. The numbers are those of
 * e2e/mpi/peers.rs. Each rank prints "rank R pid P" first. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RECV, SSEND, LARGE_SEND, PROBE, MPROBE, SENDRECV, SENDRECV_REPLACE, LARGE_SENDRECV,
       WAIT_RECV, WAIT_SEND, WAITALL, WAITANY, BARRIER, FINALIZE, DEADLOCK, SEND_AND_BARRIER };
enum { WORLD, DUPLICATE, REVERSED, PARITY, OTHER_PARITY, COMMUNICATORS };
enum { UNWANTED_TAG = 1 };

static int word, other;
static char block[64 << 20];
static pthread_mutex_t mesh_lock = PTHREAD_MUTEX_INITIALIZER;

/* With -O2, no argument outlives its call. */
__attribute__((noipa)) void block_in(int call, MPI_Comm comm, int peer, int tag)
{
    MPI_Request requests[3] = { MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL };
    MPI_Status statuses[3];
    MPI_Message message;
    int known = peer == MPI_ANY_SOURCE ? MPI_PROC_NULL : peer;

    switch (call) {
    case RECV:
        MPI_Recv(&word, 1, MPI_INT, peer, tag, comm, MPI_STATUS_IGNORE);
        break;
    case SSEND:
        MPI_Ssend(&word, 1, MPI_INT, peer, tag, comm);
        break;
    case LARGE_SEND:
        MPI_Send(block, sizeof block, MPI_CHAR, peer, tag, comm);
        break;
    case PROBE:
        MPI_Probe(peer, tag, comm, statuses);
        break;
    case MPROBE:
        MPI_Mprobe(peer, tag, comm, &message, statuses);
        break;
    case SENDRECV:
        MPI_Sendrecv(&other, 1, MPI_INT, known, UNWANTED_TAG, &word, 1, MPI_INT, peer, tag, comm,
                     statuses);
        break;
    case SENDRECV_REPLACE:
        MPI_Sendrecv_replace(&word, 1, MPI_INT, known, UNWANTED_TAG, peer, tag, comm, statuses);
        break;
    case LARGE_SENDRECV:
        MPI_Sendrecv(block, sizeof block, MPI_CHAR, peer, tag, &word, 1, MPI_INT, MPI_PROC_NULL, 0,
                     comm, statuses);
        break;
    case WAIT_RECV:
        MPI_Irecv(&word, 1, MPI_INT, peer, tag, comm, requests);
        MPI_Wait(requests, statuses);
        break;
    case WAIT_SEND:
        MPI_Issend(&word, 1, MPI_INT, peer, tag, comm, requests);
        MPI_Wait(requests, statuses);
        break;
    case WAITALL:
        MPI_Isend(&other, 1, MPI_INT, MPI_PROC_NULL, UNWANTED_TAG, comm, requests);
        MPI_Irecv(&word, 1, MPI_INT, peer, tag, comm, requests + 2);
        MPI_Waitall(3, requests, statuses);
        break;
    case WAITANY:
        MPI_Recv_init(&word, 1, MPI_INT, peer, tag, comm, requests + 1);
        MPI_Start(requests + 1);
        MPI_Waitany(3, requests, &other, statuses);
        break;
    case SEND_AND_BARRIER:
        MPI_Send(&word, 1, MPI_INT, peer, tag, comm);
        /* fall through */
    case BARRIER:
        MPI_Barrier(comm);
        break;
    case DEADLOCK:
        pthread_mutex_lock(&mesh_lock);
        pthread_mutex_lock(&mesh_lock);
        break;
    }
    word++;
}

int main(int argc, char **argv)
{
    MPI_Comm comms[COMMUNICATORS] = { MPI_COMM_WORLD };
    int rank;

    alarm(180);
    /* The optimised build also has the library take its locks. */
#ifdef __OPTIMIZE__
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &other);
#else
    MPI_Init(&argc, &argv);
#endif
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[DUPLICATE]);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comms[REVERSED]);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &comms[PARITY]);
    MPI_Comm_set_name(comms[PARITY], "parity");
    MPI_Intercomm_create(comms[PARITY], 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &comms[OTHER_PARITY]);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d pid %d\n", rank, getpid());
    fflush(stdout);

    char **own = argv + 1 + 4 * rank;
    int peer = atoi(own[2]), tag = atoi(own[3]);
    block_in(atoi(own[0]), comms[atoi(own[1])], peer < 0 ? MPI_ANY_SOURCE : peer,
             tag < 0 ? MPI_ANY_TAG : tag);
    MPI_Finalize();
    return 0;
}
