/*
 A process that should be about to end.

 Variants:
   exit      an exit handler joins a thread that nothing wakes; with "polls", it sleeps in a loop
   fault     a second thread faults, and the handler sleeps for ever; with "masked", all signals are blocked in it
   abort     the same after abort
 Variants that are no hang:
   busy      an exit handler keeps writing to a reader that keeps up
      pager     an exit handler waits for its child
   handling  a thread sleeps in the handler of a signal that is not fatal
*/
#include "case.h"

static sem_t never_posted;
static pthread_t worker;
static int *volatile nowhere;

FRAME static void *await_work(void *arg)
{
    case_victim();
    sem_wait(&never_posted);
    return arg;
}

FRAME static void flush_results(void)
{
    static char block[1 << 16];
    int ends[2];

    CHECK(pipe(ends) == 0);
    bool reads = case_fork() == 0;
    while (reads && read(ends[0], block, sizeof block) > 0)
        case_nap_ms(50);
    while (write(ends[1], block, sizeof block) > 0)
        continue;
}

FRAME static void close_transport(void)
{
    bool polls = case_is("polls");

    if (case_is("pager") && case_fork() == 0)
        execlp("sleep", "sleep", "300", NULL);
    case_culprit();
    case_ready();
    if (case_is("pager"))
        wait(NULL);
    while (polls)
        case_nap_ms(20);
    case_is("busy") ? flush_results() : (void)pthread_join(worker, NULL);
}

FRAME static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info, (void)context;
    case_culprit();
    for (;;)
        case_nap_ms(20);
}

FRAME static void *mark_node(void *arg)
{
    if (case_is("abort"))
        abort();
    if (case_is("handling"))
        raise(SIGUSR1);
    *nowhere = 1;
    return arg;
}

int main(void)
{
    struct sigaction action = {.sa_sigaction = on_signal};

    case_start();
    if (case_is("exit") || case_is("busy") || case_is("pager")) {
        case_say("kind: %s; words: called exit, close_transport", case_is("exit") ? "stalled" : "none");
        sem_init(&never_posted, 0, 0);
        if (!case_is("polls"))
            worker = case_thread(await_work, NULL);
        atexit(close_transport);
        exit(0);
    }
    if (case_is("masked")) {
        sigfillset(&action.sa_mask);
        action.sa_flags = SA_SIGINFO;
    }
    sigaction(case_is("abort") ? SIGABRT : case_is("fault") ? SIGSEGV : SIGUSR1, &action, NULL);
    case_say("kind: %s", case_is("handling") ? "none" : "stalled");
    case_say("words: mark_node, %s", case_is("abort") ? "SIGABRT" : "SIGSEGV");
    case_thread(mark_node, NULL);
    case_ready_after(1);
}
