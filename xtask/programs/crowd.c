/*
 Usage: crowd PROCESSES THREADS LOCKS [GIGABYTES]
 Each process has that many threads, most of them idle in a pool, and that many mutexes. Once a
 second it takes every mutex, and makes a thread wait for one of them, a different one each time.
 A line on stdin starts the processes and threads, and a second one makes two threads of the first
  process deadlock. GIGABYTES of memory, with one page in each megabyte used, make a large core.
*/
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static pthread_mutex_t *locks, pool = PTHREAD_MUTEX_INITIALIZER, pair[2];
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;
static sem_t turn;
static int lock_count;

static void *idle(void *arg)
{
    pthread_mutex_lock(&pool);
    for (;;)
        pthread_cond_wait(&work, &pool);
    return arg;
}

static void *wait_in_turn(void *arg)
{
    for (int index = 0;; index = (index + 1) % lock_count) {
        sem_wait(&turn);
        pthread_mutex_lock(&locks[index]);
        pthread_mutex_unlock(&locks[index]);
    }
    return arg;
}

static void *sweep(void *arg)
{
    for (int index = 0;; index = (index + 1) % lock_count) {
        sleep(1);
        for (int each = 0; each < lock_count; each++) {
            pthread_mutex_lock(&locks[each]);
            pthread_mutex_unlock(&locks[each]);
        }
        pthread_mutex_lock(&locks[index]);
        sem_post(&turn);
        usleep(1000);
        pthread_mutex_unlock(&locks[index]);
    }
    return arg;
}

static void *cross(void *first)
{
    pthread_mutex_lock(first);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(first == &pair[0] ? &pair[1] : &pair[0]);
    return first;
}

static void start(void *(*body)(void *), void *arg)
{
    pthread_attr_t small;
    pthread_t thread;

    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    if (pthread_create(&thread, &small, body, arg) != 0)
        exit(1);
}

static void populate(int threads)
{
    locks = calloc(lock_count, sizeof *locks);
    sem_init(&turn, 0, 0);
    start(sweep, NULL);
    start(wait_in_turn, NULL);
    for (int count = 3; count < threads; count++)
        start(idle, NULL);
}

static void map_sparsely(long bytes)
{
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (memory == MAP_FAILED || madvise(memory, bytes, MADV_NOHUGEPAGE) != 0)
        exit(1);
    for (long at = 0; at < bytes; at += 1 << 20)
        memory[at] = 1;
}

static void await_line(void)
{
    char line[16];

    if (!fgets(line, sizeof line, stdin))
        exit(0);
}

int main(int argc, char **argv)
{
    if (argc < 4)
        return 1;
    if (argc > 4)
        map_sparsely(atol(argv[4]) << 30);
    lock_count = atoi(argv[3]);
    setlinebuf(stdout);
    await_line();
    for (int count = 1; count < atoi(argv[1]); count++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            populate(atoi(argv[2]));
            pause();
        }
        usleep(4000);
    }
    populate(atoi(argv[2]));
    puts("populated");
    await_line();
    pthread_barrier_init(&both, NULL, 2);
    start(cross, &pair[0]);
    start(cross, &pair[1]);
    pause();
}
