/*
 Hangs in the C++ and OpenMP runtimes.

 Variants:
   static    a static's initialiser needs a mutex whose holder waits for that static
   reenter   a static's initialiser needs the same static
   future    the only thread waits on a future
   locks     two OpenMP threads take two OpenMP locks in opposite orders
   critical  one of them reaches a barrier while it has a lock that the other needs
   fork      a child starts a parallel region with the team that its parent had
   idle      the team is idle between two regions, which is no hang
*/
#include "case.h"
#include <future>
#include <mutex>
#include <omp.h>

static std::mutex types_mutex;
static omp_lock_t west_lock, east_lock;
static int cells[64];

FRAME static int type_table();

FRAME static int import_types()
{
    case_culprit();
    if (case_is("reenter")) {
        case_ready();
        return type_table();
    }
    case_await(2);
    std::lock_guard<std::mutex> held(types_mutex);
    return 1;
}

FRAME static int type_table()
{
    static int table = import_types();
    return table;
}

FRAME static void *convert_value(void *arg)
{
    std::lock_guard<std::mutex> held(types_mutex);
    case_await(1);
    case_culprit();
    case_ready();
    type_table();
    return arg;
}

FRAME static void tally(bool with_barrier)
{
    bool is_first = omp_get_thread_num() == 0;

    if (is_first || !with_barrier)
        omp_set_lock(is_first ? &west_lock : &east_lock);
    case_culprit();
    case_await(2);
    if (is_first)
        case_ready();
    if (!is_first || !with_barrier)
        omp_set_lock(is_first ? &east_lock : &west_lock);
#pragma omp barrier
}

FRAME static void scale_cells()
{
#pragma omp parallel for num_threads(3)
    for (int i = 0; i < 64; i++)
        cells[i] += i;
}

int main()
{
    case_start();
    if (case_is("static") || case_is("reenter")) {
        case_say("kind: deadlock; inferred: true; words: type_table, import_types");
        /* With one thread, the runtime throws instead. */
        case_thread(case_is("static") ? convert_value : [](void *) -> void * { case_park(); }, nullptr);
        type_table();
    } else if (case_is("future")) {
        std::promise<int> promise;
        case_say("kind: stuck_wait; words: waiting on a future");
        case_victim();
        case_ready();
        promise.get_future().wait();
    } else if (case_is("locks") || case_is("critical")) {
        case_say("kind: deadlock; inferred: true; words: west_lock, tally");
        omp_init_lock(&west_lock);
        omp_init_lock(&east_lock);
#pragma omp parallel num_threads(2)
        tally(case_is("critical"));
    }
    scale_cells();
    if (case_is("fork") && case_fork() == 0) {
        case_say("kind: abandoned_lock; pid: %d; words: scale_cells, forked", getpid());
        case_victim();
        scale_cells();
    }
    if (case_is("idle"))
        case_say("kind: none");
    case_ready_after(case_is("fork"));
}
