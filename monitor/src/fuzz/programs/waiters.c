/* The first argument says how to end: stay, stop or crash. Each other starts a thread, of that
   name, that waits for ever. */
#define _GNU_SOURCE
#include <assert.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_mutex_t plain, unheld, robust, inheriting;
static pthread_mutex_t recursive = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_rwlock_t written, being_read;
static pthread_cond_t condition;
static pthread_barrier_t barrier;
static sem_t semaphore;
static pthread_t first;
static _Atomic int started;

static void *wait_in(void *name) {
    prctl(PR_SET_NAME, name);
    started = gettid();
    if (!strcmp(name, "plain")) pthread_mutex_lock(&plain);
    if (!strcmp(name, "recursive")) pthread_mutex_lock(&recursive);
    if (!strcmp(name, "robust")) pthread_mutex_lock(&robust);
    if (!strcmp(name, "inheriting")) pthread_mutex_lock(&inheriting);
    if (!strcmp(name, "reader")) pthread_rwlock_rdlock(&written);
    if (!strcmp(name, "writer")) pthread_rwlock_wrlock(&written);
    if (!strcmp(name, "next_writer")) pthread_rwlock_wrlock(&being_read);
    if (!strcmp(name, "barrier")) pthread_barrier_wait(&barrier);
    if (!strcmp(name, "semaphore")) sem_wait(&semaphore);
    if (!strcmp(name, "stdio")) flockfile(stderr);
    if (!strcmp(name, "join")) pthread_join(first, NULL);
    pthread_mutex_lock(&unheld);
    if (!strcmp(name, "deadlock")) pthread_mutex_lock(&unheld);
    for (;;) pthread_cond_wait(&condition, &unheld);
}

static int is_waiting(int tid) {
    char path[64];
    int call = -1;
    sprintf(path, "/proc/self/task/%d/syscall", tid);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    int fields = fscanf(file, "%d", &call);
    fclose(file);
    return fields == 1 && call == SYS_futex;
}

int main(int argc, char **argv) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&robust, &kind);
    pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inheriting, &kind);
    pthread_mutex_t *held[] = {&plain, &recursive, &robust, &inheriting};
    for (int index = 0; index < 4; index++) pthread_mutex_lock(held[index]);
    pthread_rwlock_wrlock(&written);
    pthread_rwlock_rdlock(&being_read);
    pthread_barrier_init(&barrier, NULL, 2);
    sem_init(&semaphore, 0, 0);
    flockfile(stderr);
    first = pthread_self();

    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (int index = 2; index < argc; index++) {
        pthread_t thread;
        started = 0;
        pthread_create(&thread, &small, wait_in, argv[index]);
        while (!is_waiting(started)) usleep(1000);
    }
    assert(strcmp(argv[1], "crash"));
    if (!strcmp(argv[1], "stop")) raise(SIGINT);
    puts("ready");
    fflush(stdout);
    return getchar();
}
