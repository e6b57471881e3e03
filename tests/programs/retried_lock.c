/*
 Two processes each hold one file's lock, and keep trying for the other's without blocking.

 Variants: fcntl or flock, and
   reopen    each try opens the file anew
   standby   only one of them tries, which is no finding
*/
#include "case.h"
#include <sys/file.h>

FRAME static void claim(const char *name)
{
    struct flock range = {.l_type = F_WRLCK, .l_start = 4, .l_len = 1};
    bool by_flock = case_is("flock"), reopens = case_is("reopen");
    int fd = open(name, O_RDWR | O_CREAT, 0600);

    CHECK(by_flock || case_is("fcntl"));
    while (by_flock ? flock(fd, LOCK_EX | LOCK_NB) : fcntl(fd, F_SETLK, &range)) {
        if (reopens)
            close(fd);
        case_nap_ms(50);
        if (reopens)
            fd = open(name, O_RDWR);
    }
}

int main(void)
{
    case_start();
    bool is_child = case_fork() == 0, is_standby = case_is("standby");

    claim(is_child ? "tools.lock" : "libraries.lock");
    case_culprit();
    case_await(2);
    if (is_child && is_standby)
        case_park();
    if (!is_child) {
        case_say("kind: %s; inferred: true; words: tools.lock, libraries.lock, claim", is_standby ? "none" : "deadlock");
        case_ready();
    }
    claim(is_child ? "libraries.lock" : "tools.lock");
}
