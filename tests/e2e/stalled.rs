//! A real `slurmctld` that cannot do its work, though no lock has a waiter.

use lockmon_tests::*;

#[track_caller]
fn await_stall(slurm: &Slurm, names: &[&str]) {
    slurm.await_finding().only_finding("stalled").assert_names(names);
}

#[test]
fn a_blocked_state_save_names_its_file() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    let opening = format!("opening {}", slurm.block_state_save().display());
    await_stall(&slurm, &["state save", "dump_all_job_state", &opening]);
}

#[test]
fn a_stopped_munged_is_named_and_a_stopped_controller_is_stalled_itself() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    slurm.munged.signal(Signal::STOP);
    let client = lab.start(slurm.command("squeue"));
    await_stall(&slurm, &[&format!("munged ({})", slurm.munged.pid())]);
    drop(client);
    wait_for("the last request to end", || {
        let report = slurm.inspect();
        let finding = report.only_finding("stalled");
        finding.assert_names(&[format!("munged ({})", slurm.munged.pid())]);
        finding.culprit_tids().is_empty().then_some(()).ok_or_else(|| finding.to_string())
    });
    slurm.munged.signal(Signal::CONT);
    lab.run(slurm.command("squeue"));
    lab.inspect(slurm.slurmctld.pid(), "").assert_no_finding();

    slurm.slurmctld.signal(Signal::STOP);
    await_stall(&slurm, &["it is stopped by a signal"]);
}

#[test]
fn silent_clients_are_a_stall_only_once_they_use_up_the_request_threads() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start(&lab);
    let connect = |count: u32| {
        let script = format!(
            "for _ in $(seq {count}); do exec {{fd}}<>/dev/tcp/127.0.0.1/6817; done; echo open; read"
        );
        let clients = lab.start(slurm.command("bash -c").arg(script));
        clients.wait_for_line("open");
        clients
    };
    let _few = connect(5);
    outlast_long_hold();
    lab.inspect(slurm.slurmctld.pid(), "").assert_no_finding();
    let _many = connect(260);
    await_stall(&slurm, &["request threads are used up"]);
}

/// Stand-ins under the names of PBS's daemons, which are not packaged.
#[test]
fn a_pbs_daemon_is_stalled_only_by_a_stopped_service_that_it_uses() {
    let lab = Lab::shared();
    let namespace = Namespace::new(&lab);
    let start = |name: &str, arguments: &str| {
        let program = Program::new("connected.c").build(&lab);
        lab.run(cmd!(lab.sh, "install -D {program} sbin/{name}"));
        let process = lab.start(namespace.command(&format!("sbin/{name} {arguments}")));
        process.wait_for_line("ready");
        process
    };
    let (comm, authenticator) = (start("pbs_comm", "17001"), start("trqauthd", "15005"));
    let (mom, server) = (start("pbs_mom", "15002 17001"), start("pbs_server", "15001"));
    comm.signal(Signal::STOP);
    authenticator.signal(Signal::STOP);
    outlast_long_hold();
    let comm = format!("pbs_comm ({})", comm.pid());
    lab.inspect(mom.pid(), "").only_finding("stalled").assert_names(&[comm]);
    lab.inspect(server.pid(), "").assert_no_finding();

    let _client = start("qstat", "0 15001 15005");
    let names = ["its client qstat".into(), format!("trqauthd ({})", authenticator.pid())];
    lab.inspect(server.pid(), "").only_finding("stalled").assert_names(&names);
}
