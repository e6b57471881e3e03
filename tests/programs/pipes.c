/*
 Waits on pipes and eventfds.

 Variants that hang:
   output    a parent waits for its child, which has filled the pipe to the parent
   stderr    a parent reads the child's stdout, while the child has filled its stderr
   leak      a reader has kept the write end itself; with poll, select or epoll, it waits that way
   eventfd   two threads each wait for the other's eventfd
   stopped   the reader of a full pipe is stopped
 With one of those:
   shell     the child runs under a shell
   fifo      the pipe has a name
   handler   the processes catch SIGTERM, which leaves a reader or an eventfd's waiter a way out
 Variants that do not:
   slow      the reader of a full pipe takes a few bytes now and then
      lifeline  a child that catches a signal reads a pipe to learn of its parent's end, and the parent waits for it
   linked    the reader of a full FIFO has it open under another name
   reused    a reader's descriptor is closed, and its number given to a pipe that only this process has
*/
#include "case.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

static char block[1 << 20];
static int events[2];

static void on_terminate(int number)
{
    (void)number;
}

FRAME static void print_listing(int fd)
{
    while (write(fd, block, sizeof block) > 0)
        continue;
}

FRAME static void await_data(int fd)
{
    struct pollfd polled = {.fd = fd, .events = POLLIN};
    struct epoll_event event = {.events = EPOLLIN};
    bool polls = case_is("poll"), selects = case_is("select"), epolls = case_is("epoll");
    int set = epoll_create1(0);
    fd_set readable;

    FD_ZERO(&readable);
    FD_SET(fd, &readable);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0);
    if (gettid() == getpid())
        case_ready();
    if (polls)
        poll(&polled, 1, -1);
    else if (selects)
        select(fd + 1, &readable, NULL, NULL, NULL);
    else if (epolls)
        epoll_wait(set, &event, 1, -1);
    else
        CHECK(read(fd, block, 8) > 0);
}

static void make_pipe(int ends[2])
{
    if (!case_is("fifo")) {
        CHECK(pipe(ends) == 0);
        return;
    }
    CHECK(mkfifo("listing", 0600) == 0);
    ends[0] = open("listing", O_RDONLY | O_NONBLOCK);
    ends[1] = open("listing", O_WRONLY);
    CHECK(fcntl(ends[0], F_SETFL, 0) == 0);
}

FRAME static void collect_output(int ends[2])
{
    bool by_shell = case_is("shell"), reads_other = case_is("stderr");
    int other[2];

    CHECK(pipe(other) == 0);
    case_say("kind: deadlock; words: collect_output, which is full");
    pid_t child = case_fork();
    if (child == 0) {
        close(ends[0]);
        case_culprit();
        CHECK(dup2(ends[1], 9) == 9);
        if (by_shell)
            execlp("sh", "sh", "-c", "sh -c 'echo culprit: $$; exec yes >&9'; true", NULL);
        print_listing(9);
    }
    close(ends[1]);
    close(other[1]);
    case_culprit();
    case_await(2);
    if (reads_other)
        await_data(other[0]);
    case_ready();
    waitpid(child, NULL, 0);
}

FRAME static void feed_reader(int ends[2], bool stops)
{
    pid_t reader = case_fork();

    while (reader == 0 && read(ends[0], block, 16) > 0)
        case_nap_ms(100);
    close(ends[0]);
    if (stops) {
        case_say("kind: stalled; culprit: %d; victim: %d; words: stopped", reader, getpid());
        case_nap_ms(200);
        kill(reader, SIGSTOP);
    } else {
        case_say("kind: none");
    }
    if (case_is("poll")) {
        int idle[2];
        CHECK(pipe(idle) == 0 && fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0);
        print_listing(ends[1]);
        case_ready();
        poll((struct pollfd[]){{.fd = idle[0], .events = POLLIN}, {.fd = ends[1], .events = POLLOUT}}, 2, -1);
    }
    case_ready();
    print_listing(ends[1]);
}

FRAME static void supervise(int ends[2], bool by_link)
{
    pid_t child = case_fork();

    if (child == 0 && by_link) {
        close(ends[0]);
        print_listing(ends[1]);
    } else if (child == 0) {
        signal(SIGUSR1, on_terminate);
        close(ends[1]);
        CHECK(read(ends[0], block, 1) == 0);
    }
    if (by_link && case_fork() == 0) {
        CHECK(link("listing", "other") == 0 && open("other", O_RDONLY) >= 0);
        close(ends[0]);
        case_park();
    }
    case_say("kind: none");
    case_ready();
    waitpid(child, NULL, 0);
}

FRAME static void *await_event(void *index)
{
    case_culprit();
    await_data(events[(long)index]);
    return NULL;
}

FRAME static void reuse_descriptor(int ends[2])
{
    if (case_fork() == 0)
        case_park();
    events[0] = ends[0];
    close(ends[1]);
    pthread_t reader = case_thread(await_event, NULL);
    case_nap_ms(500);
    close(events[0]);
    CHECK(pipe(ends) == 0 && ends[0] == events[0]);
    case_say("kind: none");
    case_ready();
    pthread_join(reader, NULL);
}

int main(void)
{
    int ends[2];

    case_start();
    bool has_handler = case_is("handler");
    if (has_handler)
        signal(SIGTERM, on_terminate);
    make_pipe(ends);
    if (case_is("output") || case_is("stderr"))
        collect_output(ends);
    if (case_is("stopped") || case_is("slow"))
        feed_reader(ends, case_is("stopped"));
    if (case_is("lifeline") || case_is("linked"))
        supervise(ends, case_is("linked"));
    if (case_is("reused"))
        reuse_descriptor(ends);

    case_say("kind: %s", has_handler || case_is("fifo") ? "none" : "deadlock");
    case_say("words: %s", case_is("shell") ? "wc" : "await_data");
    if (case_is("eventfd")) {
        events[0] = eventfd(0, 0);
        events[1] = eventfd(0, 0);
        case_thread(await_event, (void *)1);
        await_event(NULL);
    }
    CHECK(case_is("leak"));
    case_culprit();
    if (case_is("shell")) {
        CHECK(dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);
        case_ready();
        execlp("sh", "sh", "-c", "sh -c 'echo culprit: $$; exec wc'; true", NULL);
    }
    await_data(ends[0]);
}
