/*
 One thread takes a read lock. At a second line on stdin it lets go, another takes its place, and a
 writer waits. With "fork", it only forks a child that keeps locking a mutex.
*/
#include "case.h"

static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t child_mutex = PTHREAD_MUTEX_INITIALIZER;

FRAME static void *read_for_ever(void *arg)
{
    pthread_rwlock_rdlock(&table_lock);
    case_step();
    pause();
    return arg;
}

FRAME static void *write_table(void *arg)
{
    case_say("replaced");
    pthread_rwlock_wrlock(&table_lock);
    return arg;
}

int main(void)
{
    case_start();
    if (case_is("fork") && fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;; case_nap_ms(10)) {
            pthread_mutex_lock(&child_mutex);
            pthread_mutex_unlock(&child_mutex);
        }
    }
    pthread_rwlock_rdlock(&table_lock);
    case_say("former %d", gettid());
    case_say("ready");
    case_await_line();
    pthread_rwlock_unlock(&table_lock);
    case_thread(read_for_ever, NULL);
    case_await(1);
    case_thread(write_table, NULL);
    pause();
}
