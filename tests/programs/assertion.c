/* A thread fails an assertion under a write lock, while another holds a mutex on the heap. */
#include "case.h"
#include <assert.h>

static pthread_rwlock_t nodes_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t released_mutex = PTHREAD_MUTEX_INITIALIZER;

FRAME static void mark_node(int node, int count)
{
    assert(node < count);
}

FRAME static void *edit_nodes(void *arg)
{
    case_culprit();
    pthread_rwlock_wrlock(&nodes_lock);
    if (case_is("fault"))
        *(volatile int *)arg = 1;
    mark_node(4, 4);
    return arg;
}

int main(void)
{
    pthread_mutex_t *agenda = calloc(1, sizeof *agenda);

    case_start();
    pthread_mutex_lock(&released_mutex);
    pthread_mutex_unlock(&released_mutex);
    pthread_mutex_lock(agenda);
    case_say("kind: crash; absent: released_mutex; words: nodes_lock, edit_nodes, mutex %p", (void *)agenda);
    case_say("words: %s", case_is("fault") ? "SIGSEGV at address 0x10" : "SIGABRT, mark_node, node < count");
    case_thread(edit_nodes, (void *)16);
    case_park();
}
