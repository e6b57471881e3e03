/*
 Shared by every test program; include it before any other header.

 A program waits for one line on stdin, whose words choose its variant. It then
 reaches a known state, states the truth about it on stdout (src/truth.rs lists
 the keys) and says "ready". Nothing here takes a lock or allocates.
*/
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Keeps a function's name and frame: no inlining, cloning, merging or tail calls. */
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

#if defined __GLIBC__ && __GLIBC_MINOR__ < 30
#define gettid() ((pid_t)syscall(SYS_gettid))
#define pthread_mutex_clocklock(...) ENOSYS
#define pthread_rwlock_clockrdlock(...) ENOSYS
#define pthread_rwlock_clockwrlock(...) ENOSYS
#endif

#ifndef F_OFD_SETLKW
#define F_OFD_SETLKW 38
#endif

#define CHECK(ok) ((ok) ? (void)0 : (case_say("failed: %s", #ok), _exit(99)))

enum { CASE_LIFETIME_S = 300, CASE_PATH_MAX = 512 };

static char case_variant[128];

/* Shared with forked children. */
static struct case_progress {
    int steps;
    unsigned variant_words_used;
} *case_progress;

__attribute__((format(printf, 1, 2))) static inline void case_say(const char *format, ...)
{
    char line[1024];
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    line[length++] = '\n';
    if (write(STDOUT_FILENO, line, length) != length)
        _exit(99);
}

/* CASE_VARIANT, if set, stands in for the line on stdin. */
static inline void case_start(void)
{
    const char *preset = getenv("CASE_VARIANT");
    size_t length = 0;
    char byte;

    alarm(CASE_LIFETIME_S);
    /* Lets the same user look at us where Yama would not. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    case_say("started");
    if (preset)
        snprintf(case_variant, sizeof case_variant, "%s", preset);
    else
        while (length < sizeof case_variant - 1 && read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n')
            case_variant[length++] = byte;
    case_progress = (struct case_progress *)mmap(NULL, sizeof *case_progress, PROT_READ | PROT_WRITE,
                                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(case_progress != MAP_FAILED);
}

/* Whether the variant has this word. */
static inline bool case_is(const char *word)
{
    const char *next = case_variant;

    for (unsigned bit = 1; *next; bit <<= 1) {
        size_t length = strcspn(next, " ");
        if (length == strlen(word) && strncmp(next, word, length) == 0) {
            __atomic_or_fetch(&case_progress->variant_words_used, bit, __ATOMIC_SEQ_CST);
            return true;
        }
        next += length + (next[length] == ' ');
    }
    return false;
}

/* For a program with a second act: returns once another line has come on stdin. */
static inline void case_await_line(void)
{
    for (char byte = 0; byte != '\n';)
        CHECK(read(STDIN_FILENO, &byte, 1) == 1);
}

static inline void case_nap_ms(long ms)
{
    struct timespec span = {ms / 1000, ms % 1000 * 1000000};
    nanosleep(&span, NULL);
}

__attribute__((noreturn)) static inline void case_park(void)
{
    for (;;)
        pause();
}

static inline void case_step(void)
{
    __atomic_add_fetch(&case_progress->steps, 1, __ATOMIC_SEQ_CST);
}

/* Returns once the program as a whole has taken this many steps. */
static inline void case_await(int steps)
{
    while (__atomic_load_n(&case_progress->steps, __ATOMIC_SEQ_CST) < steps)
        case_nap_ms(1);
}

/* Returns once the thread sleeps in this system call. */
static inline void case_await_syscall(pid_t tid, long number)
{
    char path[64], text[16];

    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", tid);
    for (;; case_nap_ms(1)) {
        int file = open(path, O_RDONLY);
        CHECK(read(file, text, sizeof text - 1) > 0);
        close(file);
        text[sizeof text - 1] = '\0';
        long found = text[0] == 'r' ? -1 : atol(text);
#ifdef SYS_open
        /* Old releases of glibc make these calls instead. */
        found = found == SYS_open ? SYS_openat : found == SYS_writev ? SYS_write : found;
#endif
        if (found == number)
            return;
    }
}

/* Naming the calling thread as a culprit or a victim also counts as a step. */
static inline void case_culprit(void)
{
    case_say("culprit: %d", gettid());
    case_step();
}

static inline void case_victim(void)
{
    case_say("victim: %d", gettid());
    case_step();
}

/* Fails on a variant word that nothing asked for, so a typo cannot test the default. */
static inline void case_ready(void)
{
    int words = case_variant[0] != '\0';

    for (const char *next = case_variant; *next; next++)
        words += *next == ' ';
    CHECK(case_progress->variant_words_used == (1u << words) - 1);
    case_say("ready");
}

__attribute__((noreturn)) static inline void case_ready_after(int steps)
{
    case_await(steps);
    case_ready();
    case_park();
}

static inline pthread_t case_thread(void *(*body)(void *), void *arg)
{
    pthread_t thread;

    CHECK(pthread_create(&thread, NULL, body, arg) == 0);
    return thread;
}

static inline void case_threads(int count, void *(*body)(void *), void *arg)
{
    while (count-- > 0)
        case_thread(body, arg);
}

/* The child dies with the forking thread, because a stopped process outlasts an alarm. */
static inline pid_t case_fork(void)
{
    pid_t child = fork();

    CHECK(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

/* Writes the absolute path of `name`, in the working folder, to `path`. */
static inline void case_path(char path[CASE_PATH_MAX], const char *name)
{
    CHECK(getcwd(path, CASE_PATH_MAX / 2));
    strcat(strcat(path, "/"), name);
}

/* Returns a descriptor on which any write blocks. */
static inline int case_full_pipe(void)
{
    static const char page[4096] = {0};
    int ends[2];

    CHECK(pipe(ends) == 0);
    CHECK(fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0);
    while (write(ends[1], page, sizeof page) > 0)
        continue;
    CHECK(fcntl(ends[1], F_SETFL, 0) == 0);
    return ends[1];
}

/* Confines the calling thread, and those that it starts, to the CPU that it is on. */
static inline void case_pin(void)
{
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
}

/* From here on, the calling thread yields to any other on its CPU. */
static inline void case_lowest_priority(void)
{
    static struct sched_param none;

    CHECK(sched_setscheduler(0, SCHED_IDLE, &none) == 0);
}
