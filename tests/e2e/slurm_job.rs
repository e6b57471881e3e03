//! `monitor job` on a user's job, in a two-node Slurm cluster.

pub mod unasked;

use lockmon_tests::*;
use serde_json::json;

const OWNER: (&str, u32) = USERS[0];

/// Returns the cluster, and `mpi_job.c` built for it.
fn start<'lab>(lab: &'lab Lab, release: Release, config: &str) -> (Slurm<'lab>, String) {
    lab.install_monitor();
    let slurm =
        Slurm::start_with(lab, Setup { release, two_nodes: true, config, ..Setup::default() });
    // Debian 13's root has no MPI of its own.
    let mpi = if release == Release::V22_05 { Mpi::Mpich4 } else { Mpi::Mpich5 };
    (slurm, mpi.build(lab, "mpi_job.c", "").display().to_string())
}

/// The nodes share one process table, so one daemon serves both. It follows their forks.
fn start_daemon<'lab>(lab: &'lab Lab, slurm: &'lab Slurm) -> (Daemon<'lab>, String) {
    let socket = format!("--socket={}", lab.path("daemon.socket").display());
    let pids = slurm.nodes.iter().map(|node| format!("--pid={} ", slurm.namespace.inner_pid(node)));
    let options = format!("{} {socket} --allow-users", String::from_iter(pids));
    (Daemon::searching(lab, &slurm.namespace, &options), socket)
}

fn ask<'lab>(slurm: &Slurm<'lab>, uid: u32, job: &BatchJob, options: &str) -> Cmd<'lab> {
    slurm.command(&format!("{} ./monitor job {} {STALL} {options}", as_user(uid), job.id))
}

#[track_caller]
fn assert_odd_rank(lab: &Lab, report: &Report, job: &BatchJob) {
    let text = lab.text_of(report);
    report.only_finding("mpi_hang");
    assert_eq!(report.json["findings"][0]["outliers"], json!([2]));
    assert!(text.starts_with(&format!("MPI HANG  job {}, 3 ranks on 2 nodes", job.id)), "{text}");
    assert!(text.contains("rank 2     n2  MPI_Recv from any rank, tag 1 "), "{text}");
}

#[track_caller]
fn assert_refused(finished: &Finished, words: &[&str]) {
    assert!(finished.status.code() == Some(2) && finished.stdout.is_empty(), "{finished}");
    words.iter().for_each(|word| assert!(finished.stderr.contains(word), "{word}: {finished}"));
}

pub fn root_and_the_owner_get_the_verdict_and_another_user_is_refused(release: Release) {
    let lab = Lab::exclusive();
    let (slurm, program) = start(&lab, release, "");
    let (daemon, socket) = start_daemon(&lab, &slurm);
    let job = slurm.submit(OWNER, &format!("{program} last recv"));
    // Root is not told of the daemon, and looks for itself.
    let report = lab.report(ask(&slurm, 0, &job, "--launcher=srun"));
    assert_odd_rank(&lab, &report, &job);
    assert!(!report.notes.concat().contains("owner"), "{report}");

    assert_odd_rank(&lab, &lab.report(ask(&slurm, OWNER.1, &job, &socket)), &job);
    let metrics = daemon.metrics();
    assert!(metrics.contains(&format!("lockmon_mpi_run_size{{job_id=\"{}\"", job.id)), "{metrics}");
    let absent = lab.finish(ask(&slurm, OWNER.1, &job, "--socket=absent"));
    assert_refused(&absent, &["n1 and n2", "--allow-users"]);
    // With no daemon, the owner still sees where each rank is.
    let alone = lab.finish(ask(&slurm, OWNER.1, &job, ""));
    assert!(alone.status.code() == Some(2) && alone.stderr.contains("--allow-users"), "{alone}");
    let is_refused_by_yama = alone.stderr.contains("cannot read the job's processes")
        && lab.sh.read_file("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|it| it.trim() != "0");
    let shows_ranks =
        alone.stdout.starts_with("MPI UNDECIDED") && alone.stdout.contains("await_order");
    assert!(shows_ranks || is_refused_by_yama, "{alone}");
    assert_refused(&lab.finish(ask(&slurm, USERS[1].1, &job, &socket)), &["another user"]);
}

pub fn with_a_prolog_root_becomes_the_owner_and_hands_over_nothing(release: Release) {
    let lab = Lab::exclusive();
    let (log, prolog) = (lab.path("prolog.log"), lab.path("prolog"));
    lab.write_script("prolog", &format!("echo $SLURM_JOB_ID >>{}", log.display()));
    let (slurm, program) = start(&lab, release, &format!("Prolog={}\n", prolog.display()));
    let (_daemon, socket) = start_daemon(&lab, &slurm);
    let job = slurm.submit(OWNER, &format!("{program} last recv"));

    let spy = lab.path(format!("home/{}/srun.log", OWNER.0));
    let script =
        format!("(id; env; ls -l /proc/$$/fd) >>{}; exec /usr/bin/srun \"$@\"", spy.display());
    lab.write_script("spy/srun", &script);
    let line = format!(
        "exec 7<munge.key; PATH=$PWD/spy:$PATH exec ./monitor job {} {STALL} {socket} \"$@\"",
        job.id
    );
    let root = slurm.command("env SECRET=1 SLURM_SACK_SOCKET=/run/sack sh -c").args([&line, "sh"]);
    let report = lab.report(root);
    assert_odd_rank(&lab, &report, &job);
    report.assert_note("ran as the job's owner");
    let seen = lab.sh.read_file(spy).unwrap();
    assert!(seen.contains("groups=61001(user1)\n") && seen.contains("=/run/sack"), "{seen}");
    assert!(!["(root)", "SECRET", "munge.key"].iter().any(|it| seen.contains(it)), "{seen}");
    assert_eq!(lab.sh.read_file(log).unwrap(), format!("{0}\n{0}\n", job.id), "once a node");
}

#[test]
fn root_owner_and_stranger() {
    root_and_the_owner_get_the_verdict_and_another_user_is_refused(Release::V22_05);
}

#[test]
fn prolog() {
    with_a_prolog_root_becomes_the_owner_and_hands_over_nothing(Release::V22_05);
}

#[test]
fn a_healthy_job_a_silent_node_and_a_failing_launcher() {
    let lab = Lab::exclusive();
    let (slurm, program) = start(&lab, Release::V22_05, "");
    let healthy = slurm.submit(("root", 0), &format!("{program} last compute"));
    let report = lab.report(ask(&slurm, 0, &healthy, ""));
    assert!(lab.text_of(&report).contains("Rank 2 is computing outside MPI, and being waited for"));
    report.assert_no_finding();
    drop(healthy);

    let hung = slurm.submit(OWNER, &format!("{program} last recv"));
    slurm.nodes[1].signal(Signal::STOP);
    let finished = lab.finish(ask(&slurm, 0, &hung, "--timeout=7s"));
    slurm.nodes[1].signal(Signal::CONT);
    assert!(finished.stdout.contains("MPI UNDECIDED (partial)"), "{finished}");
    assert!(finished.stdout.contains("n2 did not answer"), "{finished}");

    let script =
        "echo first >&2; echo \"then $SLURM_JWT,$SLURM_SACK_SOCKET,$SLURM_NTASKS.\" >&2; exit 1";
    lab.write_script("failing/srun", script);
    let path = format!("{}:/usr/bin", lab.path("failing").display());
    let variables =
        [("PATH", &*path), ("SLURM_JWT", "t"), ("SLURM_SACK_SOCKET", "s"), ("SLURM_NTASKS", "9")];
    lab.write_script("failing/squeue", "unset SLURM_JWT; exec /usr/bin/squeue \"$@\"");
    lab.write_script("failing/scontrol", "unset SLURM_JWT; exec /usr/bin/scontrol \"$@\"");
    let failing = ask(&slurm, 0, &hung, "--launcher=srun").envs(variables);
    assert_refused(&lab.finish(failing), &["first; then t,s,."]);
    assert_refused(&lab.finish(slurm.command("./monitor job 999")), &["job 999"]);
}
