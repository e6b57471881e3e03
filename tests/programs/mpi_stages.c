/* Usage: mpi_stages FIFO. All ranks but the last wait in a barrier. The last computes until SIGUSR1,
 * and then hangs in opening FIFO. If it reads "c" there, it starts over; after anything else, all
 * ranks meet in barriers for ever. Each prints "rank R pid P" first. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t is_computed;

static void finish_computing(int number)
{
    is_computed = number;
}

__attribute__((noinline)) char await_input(const char *fifo)
{
    char order = 0;
    int fd = open(fifo, O_RDONLY);
    return read(fd, &order, 1) == 1 && close(fd) == 0 ? order : 0;
}

int main(int argc, char **argv)
{
    int rank, size;
    alarm(180);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    signal(SIGUSR1, finish_computing);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d pid %d\n", rank, getpid());
    fflush(stdout);

    if (rank == size - 1)
        do {
            for (volatile unsigned long state = 1; !is_computed;)
                state = state * 31 + 7;
            is_computed = 0;
        } while (await_input(argv[1]) == 'c');
    for (;;)
        MPI_Barrier(MPI_COMM_WORLD), usleep(1000);
}
