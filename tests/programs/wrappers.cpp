/*
 One thread stays inside a C++ wrapper and another waits to get in.
 Variants: mutex, recursive, timed, shared, once, guard (of a static local).
*/
#include "case.h"
#include <mutex>
#include <shared_mutex>
#include <thread>

namespace batch {

std::mutex plain_mutex;
std::recursive_mutex nested_mutex;
std::timed_mutex patient_mutex;
std::shared_mutex catalog_mutex;
std::once_flag setup_flag;

FRAME int stay_inside()
{
    case_culprit();
    case_park();
}

FRAME void enter(bool first)
{
    if (case_is("mutex")) {
        std::lock_guard held(plain_mutex);
        stay_inside();
    } else if (case_is("recursive")) {
        std::scoped_lock outer(nested_mutex), inner(nested_mutex);
        stay_inside();
    } else if (case_is("timed")) {
        std::unique_lock held(patient_mutex, std::chrono::hours(1));
        stay_inside();
    } else if (case_is("shared") && first) {
        std::unique_lock held(catalog_mutex);
        stay_inside();
    } else if (case_is("shared")) {
        std::shared_lock held(catalog_mutex);
    } else if (case_is("once")) {
        std::call_once(setup_flag, stay_inside);
    } else if (case_is("guard")) {
        [[maybe_unused]] static int value = stay_inside();
    }
}

} // namespace batch

int main()
{
    case_start();
    if (case_is("guard"))
        case_say("kind: long_hold; inferred: true; words: batch::enter, batch::stay_inside");
    else
        case_say("kind: long_hold; words: batch::enter, batch::stay_inside");
    if (case_is("mutex"))
        case_say("words: batch::plain_mutex");

    std::thread holder(batch::enter, true);
    case_await(1);
    std::thread waiter([] {
        case_victim();
        batch::enter(false);
    });
    case_ready_after(2);
}
