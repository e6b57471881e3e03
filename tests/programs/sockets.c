/*
 Waits on sockets: Unix ones, or with "tcp", loopback.

 Variants that hang:
   itself    a server's only thread sends a request to its own listener
   locked    a thread does so under a mutex that the handler needs
   flood     two processes write to each other, and neither reads
   pool      both workers read from clients that fell silent, while a third request lies unread
 Variants that do not:
   spare     as pool, with a worker to spare and no third request
   idle      two processes read from each other; with "edge", in edge-triggered epoll sets
 With locked:
   listening another thread accepts connections, so the deadlock cannot be proved
*/
#include "case.h"
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>

static pthread_mutex_t state_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct sockaddr_storage address;
static socklen_t address_size = sizeof(struct sockaddr_un);
static int listener;
static char block[1 << 20];

static void listen_somewhere(void)
{
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un path = {.sun_family = AF_UNIX, .sun_path = "service"};

    if (case_is("tcp"))
        memcpy(&address, &loopback, sizeof loopback);
    else
        memcpy(&address, &path, sizeof path);
    listener = socket(address.ss_family, SOCK_STREAM, 0);
    CHECK(bind(listener, (struct sockaddr *)&address, address_size) == 0 && listen(listener, 8) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)&address, &address_size) == 0);
}

static int dial(void)
{
    int fd = socket(address.ss_family, SOCK_STREAM, 0);

    CHECK(connect(fd, (struct sockaddr *)&address, address_size) == 0);
    return fd;
}

FRAME static void ask(void (*declare)(void))
{
    int fd = dial();

    CHECK(write(fd, "?", 1) == 1);
    declare();
    CHECK(read(fd, block, 1) == 1);
}

static void culprit_is_ready(void)
{
    case_culprit();
    case_ready();
}

FRAME static void *handle_request(void *may_be_victim)
{
    CHECK(read(accept(listener, NULL, NULL), block, 1) == 1);
    may_be_victim ? case_victim() : case_culprit();
    pthread_mutex_lock(&state_mutex);
    return NULL;
}

FRAME static void *accept_more(void *arg)
{
    case_await(2);
    accept(listener, NULL, NULL);
    return arg;
}

FRAME static void *serve_client(void *arg)
{
    int fd = accept(listener, NULL, NULL);

    case_culprit();
    CHECK(read(fd, block, 1) == 1);
    return arg;
}

FRAME static void run_pool(bool is_used_up)
{
    for (int client = 0; client < 2 + is_used_up; client++) {
        if (case_fork() != 0)
            continue;
        close(listener);
        if (client == 2) {
            case_await(2);
            ask(case_victim);
        }
        dial();
        case_park();
    }
    case_say("kind: %s; words: serve_client, ask", is_used_up ? "stalled" : "none");
    case_threads(3 - is_used_up, serve_client, NULL);
    case_ready_after(2 + is_used_up);
}

FRAME static void converse(bool floods)
{
    bool is_client = case_fork() == 0;
    int fd = is_client ? dial() : accept(listener, NULL, NULL);
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET};
    int set = case_is("edge") ? epoll_create1(0) : -1;

    close(listener);
    case_culprit();
    if (!is_client) {
        case_say("kind: %s; words: converse, which is full", floods ? "deadlock" : "none");
        case_await(2);
        case_ready();
    }
    while (set >= 0 && (epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST))
        epoll_wait(set, &event, 1, -1);
    while ((floods ? write(fd, block, sizeof block) : read(fd, block, 1)) > 0)
        continue;
}

int main(void)
{
    case_start();
    listen_somewhere();
    if (case_is("pool") || case_is("spare"))
        run_pool(case_is("pool"));
    if (case_is("flood") || case_is("idle"))
        converse(case_is("flood"));
    if (case_is("itself")) {
        case_say("kind: deadlock; words: has not been accepted");
    } else if (case_is("locked")) {
        bool listens = case_is("listening");
        case_say(listens ? "kind: long_hold; words: waits for its own process; absent: this clears"
                         : "kind: deadlock; words: state_mutex, handle_request");
        pthread_mutex_lock(&state_mutex);
        case_thread(handle_request, listens ? "" : NULL);
        if (listens)
            case_thread(accept_more, NULL);
    }
    ask(culprit_is_ready);
}
