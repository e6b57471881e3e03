/* All ranks but the last wait in a barrier, and the last computes for ever. Each prints
 * "rank R pid P" first. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

/* A verdict quotes this name, which must steer no terminal, shell or scontrol. */
#line 1 "a\"; $(touch pwned)\nshutdown\n\033[2J]%n.c"
__attribute__((noinline)) void straggle(void)
{
    for (volatile unsigned long state = 1;;)
        state = state * 31 + 7;
}

int main(int argc, char **argv)
{
    int rank, size;
    alarm(180);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d pid %d\n", rank, getpid());
    fflush(stdout);
    if (rank == size - 1)
        straggle();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
