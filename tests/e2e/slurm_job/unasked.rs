//! Verdicts that nobody asks for, from a daemon on each of two Slurm nodes.

use std::thread::sleep;
use std::time::Duration;

use lockmon_tests::*;
use serde_json::{Value, json};

use super::{OWNER, assert_refused};

const NODES: [&str; 2] = ["n1", "n2"];
/// Begins each message.
const TOLD: &str = "needs attention";
const SITES_COMMENT: &str = "site note: a=b \"c\" [d]";
/// As a program's name, it must steer no terminal, shell or `scontrol`. The kernel keeps only the
/// harmless start, or Slurm itself could not find the process to kill it.
const HOSTILE: &str = "a-long-harmless-start\"; $(touch pwned)\nshutdown\n\u{1b}[2J]%n";

struct Site<'lab> {
    lab: &'lab Lab,
    slurm: &'lab Slurm<'lab>,
    daemons: Vec<Daemon<'lab>>,
}

/// A job of `mpi_straggler.c`. It hangs while its last rank is stopped.
struct Straggler<'a> {
    job: BatchJob<'a>,
    /// By rank.
    pids: Vec<String>,
}

fn setup(release: Release, config: &str) -> Setup<'_> {
    Setup { release, two_nodes: true, local_folders: true, config, ..Setup::default() }
}

impl<'lab> Site<'lab> {
    fn start(lab: &'lab Lab, slurm: &'lab Slurm) -> Self {
        lab.install_monitor();
        lab.write_script("hook", &format!("cat >>{}", lab.path("hook.log").display()));
        let (hook, copies) = (lab.path("hook"), lab.create_folder("verdicts"));
        let config = format!(
            "schedulers = false\n[jobs]\nnotify = true\nadmin_comment = true\ncommand = [{hook:?}]\n\
             last_look = '57s'\nverdict_dir = {copies:?}\n"
        );
        lab.sh.write_file("lockmon.toml", config).unwrap();
        let mut site = Self { lab, slurm, daemons: Vec::new() };
        site.daemons = vec![site.start_daemon(0, &[]), site.start_daemon(1, &[])];
        site
    }

    /// The nodes share one process table, so each daemon is told which processes are its own.
    fn start_daemon(&self, node: usize, ranks: &[String]) -> Daemon<'lab> {
        let slurmd = self.slurm.namespace.inner_pid(&self.slurm.nodes[node]).to_string();
        let line = format!(
            "./monitor daemon --config=lockmon.toml --pid={} {STALL} {LONG_HOLD} --allow-users \
             --socket=local/socket --state-dir=local/incidents --web.listen-address=127.0.0.1:0",
            [&[slurmd], ranks].concat().join(",")
        );
        let command = self.slurm.on_node(NODES[node], &line);
        Daemon::launch(self.lab, Some(&self.slurm.namespace), command)
    }

    fn run(&self, line: &str) -> String {
        self.lab.run(self.slurm.command(line))
    }

    fn submit_straggler(&self, mpi: Mpi, (options, ranks): (&str, usize)) -> Straggler<'lab> {
        let program = mpi.build(self.lab, "mpi_straggler.c", "");
        let script = format!("srun --mpi=pmi2 {}", program.display());
        let job = self.slurm.sbatch(OWNER, &format!("{options} -n{ranks}"), &script);
        let update = self.slurm.command(&format!("scontrol update JobId={}", job.id));
        self.lab.run(update.arg(format!("AdminComment={SITES_COMMENT}")));
        let said = job.wait_for_output(" pid ", ranks);
        let pid = |rank| {
            let start = format!("rank {rank} pid ");
            said.lines().find_map(|line| line.strip_prefix(&start)).unwrap().to_owned()
        };
        let pids = (0..ranks).map(pid).collect();
        Straggler { job, pids }
    }

    fn signal_last_rank(&self, run: &Straggler, signal: &str) {
        let script = format!("kill -{signal} {}", run.pids.last().unwrap());
        self.lab.run(self.slurm.command("sh -c").arg(script));
    }

    /// Waits until the first node's daemon has heard from both nodes.
    fn await_gather(&self) {
        self.daemons[0].wait_for_series("lockmon_job_gathers_total", |total| total >= 1.0);
    }

    /// The heads of both nodes' incidents.
    fn incidents(&self) -> Vec<Value> {
        let of_node = |node| {
            let list = format!("incidents --json --state-dir=local.{node}/incidents");
            serde_json::from_str::<Vec<Value>>(&self.lab.run(self.lab.monitor(&list))).unwrap()
        };
        NODES.into_iter().flat_map(of_node).collect()
    }

    /// Waits until the job's incidents are these: each with its kind, its ending, and nothing unsent.
    #[track_caller]
    fn await_incidents(&self, job: &BatchJob, wanted: Value) {
        wait_for(&wanted.to_string(), || {
            let heads = self.incidents();
            let heads = heads.iter().filter(|it| is_about(it, job));
            let mut sent = heads.clone().map(|it| it["job"]["unsent"] == json!([]));
            let seen = Value::from_iter(heads.map(|it| json!([it["kind"], it["job"]["ending"]])));
            let logs = || format!("{seen}\n{}{}", self.daemons[0].process, self.daemons[1].process);
            (seen == wanted && sent.all(|it| it)).then_some(()).ok_or_else(logs)
        });
    }

    /// What the site's command has been given about the job.
    fn commands(&self, job: &BatchJob) -> Vec<Value> {
        let log = self.lab.sh.read_file("hook.log").unwrap_or_default();
        let all = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        all.filter(|it| is_about(&it["incident"], job)).collect()
    }

    fn comment(&self, job: &BatchJob) -> String {
        self.run(&format!("squeue --noheader --Format=admin_comment:0 --jobs={}", job.id))
    }

    /// `monitor job`, where neither a daemon nor a shared folder is to be had but through `options`.
    fn ask(&self, uid: u32, id: &str, options: &str) -> Finished {
        self.lab
            .finish(self.slurm.command(&format!("{} ./monitor job {id} {options}", as_user(uid))))
    }

    #[track_caller]
    fn assert_told(&self, job: &BatchJob, times: usize) -> String {
        let said = job.wait_for_output(TOLD, times);
        assert_eq!(
            (said.matches(TOLD).count(), self.commands(job).len()),
            (times, times),
            "{said}"
        );
        said
    }
}

fn is_about(head: &Value, job: &BatchJob) -> bool {
    head["job"]["id"] == job.id.parse::<u32>().unwrap()
}

#[track_caller]
fn assert_shows(finished: &Finished, words: &[&str]) {
    assert_eq!(finished.status.code(), Some(1), "{finished}");
    words.iter().for_each(|word| assert!(finished.stdout.contains(word), "{word}: {finished}"));
}

#[track_caller]
fn assert_harmless(text: &str) {
    let has_line = text.lines().any(|line| line.starts_with("shutdown"));
    assert!(text.contains("$(touch pwned)") && !text.contains('\u{1b}') && !has_line, "{text}");
}

/// Cancels a job that hangs and has been told so, as the last of `incidents`.
fn assert_verdict_outlives(site: &Site, job: &BatchJob, mut incidents: Vec<Value>) {
    let times = incidents.len();
    site.await_incidents(job, incidents.clone().into());
    let said = site.assert_told(job, times);
    for words in ["MPI HANG", "MPI_Barrier", "straggle", "core-hours (3 cores for "] {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert_harmless(&said);
    let comment = site.comment(job);
    let ours = comment.strip_prefix(&format!("{SITES_COMMENT} [lockmon: mpi_hang at "));
    assert!(ours.is_some_and(|it| !it.contains(['[', '$']) && it.ends_with("n1]\n")), "{comment}");
    let given = site.commands(job).pop().unwrap();
    assert_eq!(given["incident"]["uid"], OWNER.1);
    assert_eq!(given["findings"][0]["outliers"], json!([2]));

    site.run(&format!("scancel {}", job.id));
    incidents[times - 1][1] = "exited".into();
    site.await_incidents(job, incidents.into());
    site.assert_told(job, times);
    for place in ["--socket=local.n1/socket", "--verdict-dir=verdicts"] {
        let saved = site.ask(OWNER.1, &job.id, place);
        assert_shows(&saved, &["SAVED", "MPI HANG", "straggle", "core-hours"]);
        assert_harmless(&saved.stdout);
        let stranger = site.ask(USERS[1].1, &job.id, &format!("--saved {place}"));
        assert_refused(&stranger, &["no saved verdict"]);
    }
    let page = site.lab.path("page.html");
    let sent = site.ask(
        0,
        &job.id,
        &format!("--verdict-dir=verdicts --anonymize --html={}", page.display()),
    );
    for text in [sent.stdout, site.lab.sh.read_file(page).unwrap()] {
        assert!(
            text.contains("straggle") && text.contains("on host") && !text.contains(" n1"),
            "{text}"
        );
    }
    let roots = site.ask(0, &job.id, "--state-dir=local.n1/incidents --json");
    assert_shows(&roots, &["\"mpi_hang\""]);
}

pub fn a_hang_is_told_once_and_outlives_the_job(release: Release) {
    let lab = Lab::exclusive();
    let slurm = Slurm::start_with(&lab, setup(release, ""));
    let site = Site::start(&lab, &slurm);
    // Debian 13's root has no MPI of its own.
    let run = site.submit_straggler(Mpi::Mpich5, ("-N2", 3));
    site.signal_last_rank(&run, "STOP");
    assert_verdict_outlives(&site, &run.job, vec![json!(["mpi_hang", null])]);
}

#[test]
fn a_job_is_told_of_each_hang_once_and_of_nothing_else() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start_with(&lab, setup(Release::V22_05, "MessageTimeout=3\n"));
    let mut site = Site::start(&lab, &slurm);
    let run = site.submit_straggler(Mpi::Mpich4, ("-N2", 3));
    let job = &run.job;

    // All of the first node waits, for a rank that computes. Then Slurm stops every rank.
    site.await_gather();
    site.run(&format!("scontrol suspend {}", job.id));
    sleep(Duration::from_secs(4));
    site.run(&format!("scontrol resume {}", job.id));
    assert_eq!((site.incidents(), site.comment(job).trim_end()), (vec![], SITES_COMMENT));

    // Without the controller, the node saves what it sees, and claims no hang.
    slurm.slurmctld.signal(Signal::STOP);
    site.await_incidents(job, json!([["incomplete", null]]));
    site.assert_told(job, 0);
    site.signal_last_rank(&run, "STOP");
    slurm.slurmctld.signal(Signal::CONT);
    site.await_incidents(job, json!([["mpi_hang", null]]));
    site.assert_told(job, 1);

    site.daemons[0].process.signal(Signal::TERM);
    site.daemons[0].process.finish();
    site.daemons[0] = site.start_daemon(0, &run.pids[..2]);
    site.await_gather();

    // The first node's ranks go on waiting, so only another gather can show this.
    site.signal_last_rank(&run, "CONT");
    site.await_incidents(job, json!([["mpi_hang", "resumed"]]));
    assert!(site.comment(job).contains(", resumed at "));
    site.assert_told(job, 1);
    assert_eq!(site.ask(OWNER.1, &job.id, "--saved --verdict-dir=verdicts").status.code(), Some(0));

    site.signal_last_rank(&run, "STOP");
    let both = vec![json!(["mpi_hang", "resumed"]), json!(["mpi_hang", null])];
    assert_verdict_outlives(&site, job, both);
}

#[test]
fn other_troubles_a_last_look_and_an_unkillable_step() {
    let lab = Lab::exclusive();
    let (namespace, mount) = (Namespace::new(&lab), lab.create_folder("deaf"));
    let deaf_fs = Program::new("deaf_fs.c").build(&lab);
    let server = lab.start(namespace.command("").arg(deaf_fs).arg(&mount));
    server.wait_for_line("ready");
    let here = lab.sh.current_dir().display().to_string();
    let shipped = include_str!("../../../packaging/unkillable-step");
    let ours = format!("{here}/monitor job --socket={here}/local/socket");
    lab.write_script("unkillable", &shipped.replace("/usr/bin/monitor job", &ours));
    // With a prolog, the nodes are asked through a step that runs as the owner.
    let config = format!(
        "Prolog=/bin/true\nUnkillableStepProgram={here}/unkillable\nUnkillableStepTimeout=4\n\
         PartitionName=crowded Nodes=ALL Default=YES OverSubscribe=FORCE:8\n"
    );
    let slurm = Slurm::start_in(&lab, namespace, setup(Release::V22_05, &config));
    let site = Site::start(&lab, &slurm);
    let [relock, crunch] = ["relock.c", "crunch.c"].map(|it| Program::new(it).build(&lab));

    let (hostile, input) = (relock.with_file_name(HOSTILE), mount.join("input"));
    std::fs::rename(relock, &hostile).unwrap();

    // The jobs run side by side, to save time.
    let victim = slurm.sbatch(USERS[1], "-w n2", "echo started; sleep 180");
    let doomed = slurm.sbatch(OWNER, "-w n2 --time=1", &format!("exec cat {}", input.display()));
    victim.wait_for_output("started", 1);
    // Both nodes have a finding, and its environment names a job of someone else's.
    let script = format!("srun env SLURM_JOB_ID={} '{}'", victim.id, hostile.display());
    let deadlocked = slurm.sbatch(OWNER, "-N2 -n2", &script);
    let script = format!("exec taskset -c 0 {} 4", crunch.display());
    let confined = slurm.sbatch(OWNER, "-w n1 -c2", &script);

    site.await_incidents(&deadlocked, json!([["deadlock", null]]));
    let said = site.assert_told(&deadlocked, 1);
    assert_harmless(&said);
    // With the other user about, it stayed off the command line, and so is one line.
    assert!(said.lines().count() == 1 && said.contains("mesh_lock"), "{said}");
    assert_eq!(site.commands(&deadlocked)[0]["findings"][0]["process"], HOSTILE);

    site.await_incidents(&doomed, json!([["time_limit", null]]));
    site.run(&format!("scancel {}", doomed.id));
    site.await_incidents(&confined, json!([["cpu_confinement", null]]));
    assert!(site.assert_told(&confined, 1).contains("(1 core for "));
    drop(confined);

    // A run that is wholly on one node has one incident, and is seen there to resume.
    let run = site.submit_straggler(Mpi::Mpich4, ("-w n1", 2));
    site.signal_last_rank(&run, "STOP");
    site.await_incidents(&run.job, json!([["mpi_hang", null]]));
    site.signal_last_rank(&run, "CONT");
    site.await_incidents(&run.job, json!([["mpi_hang", "resumed"]]));
    site.assert_told(&run.job, 1);
    assert_eq!(site.incidents().iter().filter(|it| it["kind"] == "mpi_hang").count(), 1);

    site.await_incidents(&deadlocked, json!([["deadlock", null]]));
    site.assert_told(&deadlocked, 1);
    assert_eq!(site.assert_told(&victim, 0), "started\n");
    assert!(!site.comment(&victim).contains("lockmon"));

    site.await_incidents(&doomed, json!([["time_limit", null], ["unkillable_step", null]]));
    let saved = site.ask(OWNER.1, &doomed.id, "--saved --socket=local.n2/socket");
    let words =
        ["before its time limit", "step batch outlived SIGKILL", "uninterruptible", "fuse_"];
    assert_shows(&saved, &words);
    assert!(saved.stdout.matches("deaf/input").count() >= 2, "{saved}");
    assert!(!saved.stdout.contains("deaf_fs"), "root's server is not the owner's to see: {saved}");
    site.assert_told(&doomed, 0);
    let unkillable = site.ask(OWNER.1, &doomed.id, "--unkillable=0 --socket=local.n2/socket");
    assert_refused(&unkillable, &["only root"]);
    server.signal(Signal::KILL);
    site.run(&format!("scancel {} {} {}", run.job.id, deadlocked.id, victim.id));
}
