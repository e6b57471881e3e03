/* A thread unmaps memory that a userfaultfd watches, under a mutex that the descriptor's reader needs. */
#include "case.h"
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

static pthread_mutex_t heap_mutex = PTHREAD_MUTEX_INITIALIZER;

FRAME static void *drain_events(void *arg)
{
    case_culprit();
    pthread_mutex_lock(&heap_mutex);
    return arg;
}

int main(void)
{
    case_start();
    void *page = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_EVENT_UNMAP};
    struct uffdio_register range = {.range = {(unsigned long)page, 1 << 16}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    int events = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

    CHECK(ioctl(events, UFFDIO_API, &api) == 0 && ioctl(events, UFFDIO_REGISTER, &range) == 0);
    case_say("kind: deadlock; words: heap_mutex, userfaultfd, drain_events");
    pthread_mutex_lock(&heap_mutex);
    case_thread(drain_events, NULL);
    case_culprit();
    case_await(2);
    case_ready();
    munmap(page, 1 << 16);
}
