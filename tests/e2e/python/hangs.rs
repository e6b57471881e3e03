//! Hangs, each beside a look-alike that is no hang.

use lockmon_tests::*;

mod locks {
    use super::*;

    fn script(variant: &'static str) -> Case {
        Case::python("locks.py", variant)
    }

    cases! {
        cycle: [late, waits, daemon] script("cycle");
        cycle_without_bpf: [late] script("cycle").options("--no-bpf");
        recursive_cycle: [late] script("recursive_cycle");
        wrapped_cycle: [late] script("wrapped_cycle");
        taken_twice: [late] script("taken_twice");
        held_asleep: [late] script("held_asleep");
        held_computing: [late] script("held_computing");
        held_against_timeout: [late] script("held_against_timeout");
        released_in_condition_wait: [late] script("released_in_condition_wait");
        leaked: [late] script("leaked");
        cycle_of_acquires: [late] script("cycle_of_acquires");
        owner_exited: [late] script("owner_exited");
        join_under_lock: [late] script("join_under_lock");
        import_and_join: [late] script("import_and_join");
        logging_under_lock: [late] script("logging_under_lock");
        file_behind_full_pipe: [late] script("file_behind_full_pipe");
        lock_as_signal: [late] script("lock_as_signal");
        idle_waits: [late] script("idle_waits");
        taking_turns: [late] script("taking_turns");
    }
}

mod gil {
    use super::*;

    cases! {
        against_mutex: [late, daemon] Case::python("gil.py", "against_mutex");
        kept_asleep: [late] Case::python("gil.py", "kept_asleep");
        kept_computing: [late] Case::python("gil.py", "kept_computing");
        kept_with_no_waiter: [late] Case::python("gil.py", "kept_with_no_waiter");
        taking_turns: [late] Case::python("gil.py", "taking_turns");
        released_by_one: [late] Case::python("gil.py", "released_by_one");
    }
}

mod pools {
    use super::*;

    fn script(variant: &'static str) -> Case {
        Case::python("pools.py", variant)
    }

    cases! {
        own_task: [late] script("own_tasks 1 result");
        own_tasks_by_wait: [late, daemon] script("own_tasks 2 wait");
        own_tasks_as_completed: [late] script("own_tasks 4 as_completed");
        own_tasks_awaited: [late] script("own_tasks_awaited");
        result_under_lock: [late] script("result_under_lock");
        slow_tasks: [late] script("slow_tasks");
        task_serves_until_signal: [late] script("task_serves_until_signal");
        task_done_skipped: [late] script("task_done_skipped");
        consumer_ended: [late] script("consumer_ended");
        full_until_signal: [late] script("full_until_signal");
        barrier_lacks_a_thread: [late] script("barrier_lacks_a_thread");
        idle_pool: [late] script("idle_pool");
    }
}

mod processes {
    use super::*;

    fn script(variant: &'static str) -> Case {
        Case::python("processes.py", variant)
    }

    cases! {
        child_fills_pipe: [late] script("child_fills_pipe");
        join_before_draining: [late] script("join_before_draining fork");
        join_before_draining_spawned: [late] script("join_before_draining spawn");
        lock_copied_by_fork: [late] script("lock_copied_by_fork");
        rlock_copied_by_fork: [late] script("rlock_copied_by_fork");
        fork_inside_with: [late] script("fork_inside_with");
        cycle: [late] script("cycle fork");
        cycle_spawned: [late] script("cycle spawn");
        killed_with_queue_lock: [late, daemon] script("killed_with_queue_lock fork");
        killed_with_queue_lock_by_server: [late] script("killed_with_queue_lock forkserver");
        killed_in_a_task: [late] script("killed_in_a_task");
        idle_pool: [late] script("idle_pool fork");
        idle_pool_spawned: [late] script("idle_pool spawn");
        slow_pool: [late] script("slow_pool");
        idle_executor: [late] script("idle_executor");
        slow_consumer: [late] script("slow_consumer");
    }
}
