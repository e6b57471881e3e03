/*
 Waits on conditions, semaphores and barriers, which have no owner.

 Variants that hang:
   lost      the only other thread joins one whose signal came too early; with "handler", SIGTERM is caught
   locked    a thread waits on a condition while it holds a mutex that the signaller needs
   barrier   a thread reaches a barrier while it holds a mutex that the last one needs
   short     a barrier needs more threads than are left
   killed    a process was killed while it had a shared semaphore; with "handler", SIGTERM is caught
 Variants that do not:
   signal    the main thread waits on a semaphore that a handler posts, and its workers on a condition
   late      a barrier lacks threads that the main thread has yet to start
   named     a semaphore has a name, by which any process could post it
*/
#include "case.h"

static pthread_mutex_t totals_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t work_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work_done = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t step_barrier;
static sem_t reload_sem;

static void on_signal(int number)
{
    (void)number;
    sem_post(&reload_sem);
}

FRAME static void *await_work(void *arg)
{
    pthread_mutex_lock(&work_mutex);
    case_victim();
    pthread_cond_wait(&work_done, &work_mutex);
    return arg;
}

FRAME static void *reach_barrier(void *arg)
{
    case_victim();
    pthread_barrier_wait(&step_barrier);
    return arg;
}

FRAME static void *wait_under_lock(void *at_barrier)
{
    pthread_mutex_lock(&totals_mutex);
    case_culprit();
    if (at_barrier)
        pthread_barrier_wait(&step_barrier);
    pthread_mutex_lock(&work_mutex);
    pthread_cond_wait(&work_done, &work_mutex);
    return NULL;
}

FRAME static void add_share(bool at_barrier)
{
    case_say("kind: deadlock; words: totals_mutex, %s", at_barrier ? "barrier step_barrier" : "condition work_done");
    case_thread(wait_under_lock, at_barrier ? "" : NULL);
    case_threads(at_barrier, reach_barrier, NULL);
    case_await(1 + at_barrier);
    case_culprit();
    case_ready();
    pthread_mutex_lock(&totals_mutex);
}

FRAME static void outlive_holder(void)
{
    sem_t *slots = mmap(NULL, sizeof *slots, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    siginfo_t end;

    sem_init(slots, 1, 1);
    pid_t holder = case_fork();
    if (holder == 0 && sem_wait(slots) == 0)
        raise(SIGKILL);
    waitid(P_PID, holder, &end, WEXITED | (case_is("handler") ? WNOWAIT : 0));
    case_say("kind: abandoned_lock; inferred: true; words: semaphore, outlive_holder");
    case_victim();
    case_ready();
    sem_wait(slots);
}

FRAME static void await_named(void)
{
    int file = open("sem.jobs", O_RDWR | O_CREAT, 0600);
    sem_t *named = mmap(NULL, sizeof *named, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

    CHECK(ftruncate(file, sizeof *named) == 0);
    sem_init(named, 1, 0);
    case_say("kind: none");
    case_ready();
    sem_wait(named);
}

static void *join_thread(void *thread)
{
    pthread_join((pthread_t)thread, NULL);
    return NULL;
}

int main(void)
{
    case_start();
    pthread_barrier_init(&step_barrier, NULL, 3);
    sem_init(&reload_sem, 0, 0);
    if (case_is("signal") || case_is("handler"))
        signal(SIGTERM, on_signal);
    if (case_is("locked") || case_is("barrier"))
        add_share(case_is("barrier"));
    if (case_is("killed"))
        outlive_holder();
    if (case_is("named"))
        await_named();

    pthread_t waiter = case_thread(case_is("short") || case_is("late") ? reach_barrier : await_work, NULL);
    case_say(case_is("lost")    ? "kind: stuck_wait; words: condition work_done, await_work"
             : case_is("short") ? "kind: abandoned_lock; words: barrier step_barrier"
                                : "kind: none");
    case_say("inferred: %s", case_is("lost") && !case_is("handler") ? "false" : "true");
    case_await(1);
    case_ready();
    if (case_is("signal"))
        sem_wait(&reload_sem);
    if (case_is("late")) {
        case_thread(join_thread, (void *)waiter);
        case_nap_ms(100000);
    }
    pthread_join(waiter, NULL);
}
