/*
 A thread blocks inside libc while it holds one of libc's own locks, and another
 waits for that lock.

 Variants: stdio, loader, malloc, tzset or syslog, and
   signal  a handler in the first thread makes the same call again
*/
#include "case.h"
#include <dlfcn.h>
#include <malloc.h>
#include <syslog.h>

static char fifo[CASE_PATH_MAX];
static _Atomic pid_t holder_tid;
static void *volatile allocation;

FRAME static void call_libc(void)
{
    time_t now = 0;

    if (case_is("stdio"))
        fputs("hello\n", stderr);
    else if (case_is("loader"))
        dlopen(fifo, RTLD_NOW);
    else if (case_is("malloc"))
        allocation = malloc(50000);
    else if (case_is("tzset"))
        localtime(&now);
    else if (case_is("syslog"))
        syslog(LOG_DEBUG, "hello");
}

FRAME static void on_notify(int number)
{
    (void)number;
    case_step();
    call_libc();
}

FRAME static void *first_caller(void *arg)
{
    case_await(1);
    case_culprit();
    holder_tid = gettid();
    /* This prints under the arena's lock. */
    if (case_is("malloc"))
        malloc_stats();
    else
        call_libc();
    return arg;
}

FRAME static void *second_caller(void *arg)
{
    case_await(3);
    case_victim();
    call_libc();
    return arg;
}

static void state_truth(void)
{
    if (case_is("stdio"))
        case_say("kind: long_hold; wait: stdio; words: first_caller, writing");
    else if (case_is("loader"))
        case_say("kind: long_hold; words: _dl_load_lock, first_caller, dlopen, opening %s", fifo);
    else if (case_is("signal"))
        case_say("kind: deadlock; inferred: true; wait: libc; words: on_notify, first_caller");
    else
        case_say("kind: long_hold; inferred: true; wait: libc; words: first_caller, second_caller, %s",
                 case_is("malloc") ? "malloc" : case_is("tzset") ? "tzset|localtime" : "syslog");
}

int main(void)
{
    case_start();
    case_path(fifo, "stalled");
    state_truth();
    CHECK(mkfifo(fifo, 0600) == 0);
    CHECK(dup2(case_full_pipe(), STDERR_FILENO) == STDERR_FILENO);
    if (case_is("tzset"))
        setenv("TZ", fifo, 1);
    mallopt(M_ARENA_MAX, 1);
    /* The copy to stderr blocks first, so nothing reaches the system's log. */
    openlog("case", LOG_PERROR, LOG_USER);
    signal(SIGUSR1, on_notify);

    /* Starting a thread needs the loader's and malloc's locks, so both start early. */
    pthread_t holder = case_thread(first_caller, NULL);
    case_thread(second_caller, NULL);
    case_step();
    while (!holder_tid)
        case_nap_ms(1);
    case_await_syscall(holder_tid, case_is("loader") || case_is("tzset") ? SYS_openat : SYS_write);
    if (case_is("signal"))
        pthread_kill(holder, SIGUSR1);
    else
        case_step();
    case_ready_after(4);
}
