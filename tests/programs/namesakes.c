/*
 Two threads deadlock over two mutexes, and a third queues behind one of them. The test that uses
 it gives both mutexes one name, as two source files would.
*/
#include "case.h"

static pthread_mutex_t east = PTHREAD_MUTEX_INITIALIZER, west = PTHREAD_MUTEX_INITIALIZER;

FRAME static void *cross(void *first)
{
    pthread_mutex_lock(first);
    case_culprit();
    case_await(2);
    pthread_mutex_lock(first == &east ? &west : &east);
    return NULL;
}

FRAME static void *follow(void *arg)
{
    case_await(2);
    case_victim();
    pthread_mutex_lock(&east);
    return arg;
}

int main(void)
{
    case_start();
    case_say("kind: deadlock; words: guard #1, guard #2");
    case_thread(cross, &east);
    case_thread(cross, &west);
    case_thread(follow, NULL);
    case_ready_after(3);
}
