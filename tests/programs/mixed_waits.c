/*
 Five locks whose holds last from a tenth of a millisecond to a tenth of a second, beside two threads
 that switch often enough to use up the wait probes' budget. With "saturate" they do nothing else,
 on one CPU. A second line on stdin ends it all.
*/
#include "case.h"

static pthread_mutex_t brief_lock, slow_lock, middle_lock, light_lock, rare_lock;
static sem_t ping, pong;
static volatile bool is_over;

static struct use {
    pthread_mutex_t *lock;
    int threads, hold_us, rest_us;
} uses[] = {
    {&brief_lock, 6, 100, 100},
    {&slow_lock, 4, 100000, 60000},
    {&middle_lock, 3, 4000, 4000},
    {&light_lock, 2, 1000, 3000},
    {&rare_lock, 2, 20000, 400000},
};

static void nap_about(int microseconds, unsigned *seed)
{
    usleep(microseconds / 2 + rand_r(seed) % microseconds);
}

FRAME static void *take_turns(void *arg)
{
    struct use *use = arg;
    unsigned seed = gettid();

    while (!is_over) {
        pthread_mutex_lock(use->lock);
        nap_about(use->hold_us, &seed);
        pthread_mutex_unlock(use->lock);
        nap_about(use->rest_us, &seed);
    }
    return NULL;
}

FRAME static void *answer(void *arg)
{
    while (sem_wait(&ping) == 0)
        sem_post(&pong);
    return arg;
}

FRAME static void *ask(void *arg)
{
    bool rests = !case_is("saturate");

    for (int turn = 1; !is_over; turn++) {
        sem_post(&ping);
        sem_wait(&pong);
        if (rests && turn % 10 == 0)
            usleep(200);
    }
    return arg;
}

int main(void)
{
    case_start();
    case_say("kind: none");
    if (case_is("saturate")) {
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(sched_getcpu(), &one);
        CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    }
    sem_init(&ping, 0, 0);
    sem_init(&pong, 0, 0);
    case_thread(answer, NULL);
    case_thread(ask, NULL);
    for (size_t index = 0; index < sizeof uses / sizeof *uses; index++)
        case_threads(uses[index].threads, take_turns, &uses[index]);
    case_say("ready");
    case_await_line();
    is_over = true;
    pause();
}
