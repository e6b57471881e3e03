/* An MPI job that hangs or works in the way that its argument names. Each rank prints
 * "rank R pid P" once it has left MPI_Init. */
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))

static int rank, size, word;
static char block[4 << 20];
static volatile unsigned long state = 1;
static pthread_mutex_t mesh_lock = PTHREAD_MUTEX_INITIALIZER;

FRAME int flush_statistics(MPI_Comm comm, int key, void *value, void *extra)
{
    (void)comm, (void)key, (void)value, (void)extra;
    MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return printf("%d\n", word) < 0;
}

FRAME void await_order(void)
{
    MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    state++;
}

FRAME void *post_report(void *unused)
{
    MPI_Ssend(block, sizeof block, MPI_CHAR, rank ^ 1, 2, MPI_COMM_WORLD);
    return unused;
}

FRAME void crunch(unsigned long steps)
{
    while (steps--)
        state = state * 31 + 7;
}

FRAME void test_until_done(int sends)
{
    MPI_Request request;
    int done = 0;
    MPI_Irecv(&word, 1, MPI_INT, rank ^ 1, 3, MPI_COMM_WORLD, &request);
    if (sends)
        MPI_Send(&rank, 1, MPI_INT, rank ^ 1, 3, MPI_COMM_WORLD);
    while (!done)
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

FRAME void check_mail(void)
{
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, 4, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

/* Collective writes, one after another. */
FRAME void write_checkpoint(void)
{
    MPI_File file;
    MPI_File_open(MPI_COMM_WORLD, "checkpoint", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL,
                  &file);
    for (;;)
        MPI_File_write_at_all(file, rank * sizeof block, block, sizeof block, MPI_CHAR,
                              MPI_STATUS_IGNORE);
}

static void misbehave(const char *how)
{
    if (!strcmp(how, "deadlock")) {
        pthread_mutex_lock(&mesh_lock);
        pthread_mutex_lock(&mesh_lock);
    } else if (!strcmp(how, "open")) {
        open("input.fifo", O_RDONLY);
    } else if (!strcmp(how, "stop")) {
        raise(SIGSTOP);
    } else if (!strcmp(how, "exit")) {
        _exit(0);
    } else if (!strcmp(how, "recv")) {
        await_order();
    } else if (!strcmp(how, "compute")) {
        crunch(-1ul);
    }
}

int main(int argc, char **argv)
{
    const char *how = argv[1];
    int threaded = !strcmp(how, "threads"), level, key;
    pthread_t helper;

    alarm(90);
    /* As under PALS, where the library learns the size but the first environment lacks it. */
    if (getenv("LATE_PMI_SIZE"))
        setenv("PMI_SIZE", getenv("LATE_PMI_SIZE"), 1);
    MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d pid %d\n", rank, getpid());
    fflush(stdout);

    if (threaded) {
        pthread_create(&helper, NULL, post_report, NULL);
        await_order();
    } else if (!strcmp(how, "hook")) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, flush_statistics, &key, NULL);
        if (rank == 0)
            MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    } else if (!strcmp(how, "test")) {
        test_until_done(0);
    } else if (!strcmp(how, "write")) {
        write_checkpoint();
    }
    while (!strcmp(how, "exchange"))
        test_until_done(1);
    while (!strcmp(how, "reduce"))
        MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    while (!strcmp(how, "overlap"))
        crunch(100000), check_mail();
    for (int turn = 1; !strncmp(how, "doze", 4); turn++) {
        usleep(10000), check_mail();
        if (!strcmp(how, "doze-and-meet") && turn % 40 == 0)
            MPI_Barrier(MPI_COMM_WORLD);
    }
    if (!strcmp(how, "last")) {
        if (rank == size - 1)
            misbehave(argv[2]);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
