//! Hangs on something other than a pthread lock, each beside a look-alike that is no hang.

use lockmon_tests::*;

fn runtime(variant: &'static str) -> Case {
    Case::new("runtimes.cpp", variant).compiled_with("-fopenmp")
}

mod descriptors {
    use super::*;

    cases! {
        child_fills_pipe: [late, waits, daemon] Case::new("pipes.c", "output");
        child_fills_pipe_without_bpf: [late] Case::new("pipes.c", "output fifo").options("--no-bpf");
        grandchild_fills_pipe: [late] Case::new("pipes.c", "output shell");
        child_fills_stderr: [late] Case::new("pipes.c", "stderr handler");
        leaked_write_end: [late, daemon] Case::new("pipes.c", "leak");
        leaked_write_end_in_poll: [late] Case::new("pipes.c", "leak poll");
        leaked_write_end_in_select: [late] Case::new("pipes.c", "leak select");
        leaked_write_end_in_epoll: [late] Case::new("pipes.c", "leak epoll");
        leaked_write_end_under_a_shell: [late] Case::new("pipes.c", "leak shell");
        eventfd_cycle: [late] Case::new("pipes.c", "eventfd");
        stopped_reader: [late, daemon] Case::new("pipes.c", "stopped");
        stopped_reader_in_poll: [late] Case::new("pipes.c", "stopped poll");
        lifeline: [late] Case::new("pipes.c", "lifeline");
        fifo_with_two_names: [late] Case::new("pipes.c", "linked fifo");
        self_pipe: [late] Case::new("pipes.c", "leak handler");
        fifo_kept_open: [late] Case::new("pipes.c", "leak fifo");
        slow_reader: [late] Case::new("pipes.c", "slow");
        reused_descriptor: [late, waits] Case::new("pipes.c", "reused");

        request_to_itself: [late] Case::new("sockets.c", "itself");
        request_to_itself_by_tcp: [late] Case::new("sockets.c", "itself tcp");
        request_under_lock: [late, live] Case::new("sockets.c", "locked tcp");
        request_under_lock_with_a_way_in: [late] Case::new("sockets.c", "locked listening");
        both_buffers_full: [late] Case::new("sockets.c", "flood");
        pool_used_up: [late] Case::new("sockets.c", "pool");
        pool_used_up_by_tcp: [late, daemon] Case::new("sockets.c", "pool tcp");
        pool_with_a_spare: [late] Case::new("sockets.c", "spare tcp");
        idle_pair: [late] Case::new("sockets.c", "idle");
        idle_event_loops: [late] Case::new("sockets.c", "idle edge");
        user_fault: [late] Case::new("user_fault.c", "");
    }
}

mod ownerless {
    use super::*;

    cases! {
        lost_wakeup: [late, daemon] Case::new("ownerless.c", "lost");
        lost_wakeup_with_handler: [late] Case::new("ownerless.c", "lost handler");
        condition_under_lock: [late] Case::new("ownerless.c", "locked");
        condition_under_two_locks: [late] Case::new("chain.c", "closed");
        barrier_under_lock: [late, live] Case::new("ownerless.c", "barrier");
        barrier_lacks_threads: [late] Case::new("ownerless.c", "short");
        semaphore_holder_killed: [late] Case::new("ownerless.c", "killed");
        semaphore_holder_killed_with_handler: [late] Case::new("ownerless.c", "killed handler");
        woken_by_signal: [late] Case::new("ownerless.c", "signal");
        threads_yet_to_start: [late] Case::new("ownerless.c", "late");
        named_semaphore: [late] Case::new("ownerless.c", "named");
    }
}

mod cpp_and_openmp {
    use super::*;

    cases! {
        static_against_mutex: [late] runtime("static");
        static_reentry: [late] runtime("reenter");
        future: [late] runtime("future");
        openmp_locks: [late] runtime("locks");
        openmp_barrier_under_lock: [late] runtime("critical");
        openmp_after_fork: [late] runtime("fork");
        openmp_idle: [late] runtime("idle");
    }
}

mod ending {
    use super::*;

    cases! {
        exit_handler_joins: [late] Case::new("ending.c", "exit");
        exit_handler_polls: [late, waits] Case::new("ending.c", "exit polls");
        fault_handler: [late, daemon] Case::new("ending.c", "fault");
        masked_fault_handler: [late] Case::new("ending.c", "fault masked");
        abort_handler: [late] Case::new("ending.c", "abort");
        busy_exit_handler: [late, waits] Case::new("ending.c", "busy");
        exit_handler_awaits_pager: [late] Case::new("ending.c", "pager");
        harmless_handler: [late] Case::new("ending.c", "handling");
    }
}

mod retries {
    use super::*;

    cases! {
        retried_fcntl: [waits, daemon] Case::new("retried_lock.c", "fcntl");
        retried_flock: [waits] Case::new("retried_lock.c", "flock reopen");
        retried_by_a_standby: [waits] Case::new("retried_lock.c", "flock standby");
    }
}

#[test]
fn with_no_finding_inspect_says_where_each_chain_ends() {
    let lab = Lab::shared();
    let chains = [
        (
            "echo | sh -c 'sleep 300 | cat; true'",
            "NO LOCK IS AT FAULT",
            "can write to it, and it is sleeping",
        ),
        (
            "perl -e 'semop(semget(0, 1, 0600), pack(\"s3\", 0, -1, 0))'",
            "NO FINDING",
            "were not understood",
        ),
    ];
    let chains = chains.map(|(script, opening, words)| {
        let script = format!("{script}; true");
        (lab.start(cmd!(lab.sh, "unshare --ipc sh -c {script}")), opening, words)
    });
    let idle = Subject::ready(&lab, "pipes.c", "leak handler");
    outlast_long_hold();
    let chains = chains.iter().map(|(process, opening, words)| (process.pid(), *opening, *words));
    for (pid, opening, words) in
        chains.chain([(idle.pid(), "NO FINDING", "Only a signal can end this wait")])
    {
        let text = lab.text_of(&lab.inspect(pid, "--tree"));
        assert!(text.starts_with(opening) && text.contains(words), "{text}");
    }
}

#[test]
fn a_chain_is_followed_into_other_namespaces() {
    let lab = Lab::shared();
    let program = Program::new("sockets.c").build(&lab);
    let namespace = Namespace::with_own_pids(&lab);
    let subject = Subject::launch(&lab, namespace.command("").arg(program));
    subject.play("flood tcp");
    outlast_long_hold();
    let report = lab.inspect(namespace.outer_pid(&subject), "");
    assert_eq!(report.only_finding("deadlock").culprit_tids().len(), 2);
}

#[test]
fn a_user_needs_no_privilege_for_their_own_pipes() {
    let lab = Lab::shared();
    let subject = Subject::launch(&lab, lab.unprivileged(Program::new("pipes.c").build(&lab)));
    subject.play("output");
    outlast_long_hold();
    let inspect = lab.unprivileged(lab.monitor_path()).arg("inspect").args(subject.pid_options());
    check(&lab.report(inspect), &subject.truth(Mode::Late).with("inferred", &["true"]));
}

#[test]
fn top_shows_what_each_thread_needs() {
    let lab = Lab::shared();
    let subject = Subject::ready(&lab, "pipes.c", "output");
    let terminal =
        Terminal::start(&lab, lab.monitor(&format!("top --pid={} {LONG_HOLD}", subject.pid())));
    terminal.wait_for_screen(&["DEADLOCK", "Read the child's output"]);
    terminal.press("4");
    terminal.wait_for_screen(&["CULPRIT needs room in pipe", "to exit"]);
}
