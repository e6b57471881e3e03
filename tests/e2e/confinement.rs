//! Threads that starve on fewer CPUs than their job was given.

use lockmon_tests::*;
use std::path::PathBuf;

/// `wrapper` comes before the program, after `env`.
fn crunch(lab: &Lab, wrapper: &str, arguments: &str) -> Process {
    let binary = Some(lab.path("bin/crunch")).filter(|it| it.exists());
    let binary = binary.unwrap_or_else(|| Program::new("crunch.c").build(lab));
    let (wrapper, arguments) = (wrapper.split_whitespace(), arguments.split_whitespace());
    let process = lab.start(cmd!(lab.sh, "env {wrapper...} {binary} {arguments...}"));
    process.wait_for_line("ready");
    process
}

#[test]
fn each_schedulers_grant_is_compared_with_the_affinity() {
    let lab = Lab::exclusive();
    for variable in ["SLURM_CPUS_PER_TASK", "PBS_NUM_PPN", "NCPUS"] {
        let line = format!("{variable}=4 PBS_NUM_NODES=1 PBS_NP=4 taskset -c 0");
        let process = crunch(&lab, &line, "4");
        let report = lab.inspect(process.pid(), "");
        lab.text_of(&report);
        let finding = report.only_finding("cpu_confinement");
        finding.assert_names(&["4 CPUs were granted", variable, "affinity allows 1 CPU"]);
        assert_eq!((finding.culprit_tids().len(), finding.inferred), (4, false));
    }
}

#[test]
fn tasks_on_top_of_each_other_add_up() {
    let lab = Lab::exclusive();
    let job = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_CPUS_ON_NODE=2 SLURM_CPUS_PER_TASK=1";
    let task = |rank, cpu, threads| {
        crunch(&lab, &format!("{job} SLURM_PROCID={rank} taskset -c {cpu}"), threads)
    };
    let inspect =
        |[one, other]: [Process; 2]| lab.inspect(one.pid(), &format!("--pid={}", other.pid()));
    let stacked = inspect([task(0, 0, "1"), task(1, 0, "1")]);
    stacked.only_finding("cpu_confinement").assert_names(&["ranks 0-1"]);
    assert!(lab.text_of(&stacked).contains("job 7"), "{stacked}");
    inspect([task(0, 0, "1"), task(1, 1, "1")]).assert_no_finding();
    inspect([task(0, 0, "3"), task(1, 1, "1")]).assert_no_finding();
}

#[test]
fn pinning_and_too_many_threads_are_the_users_own_choice() {
    let lab = Lab::exclusive();
    for (variables, threads) in [("NCPUS=4", "1"), ("NCPUS=1", "4"), ("", "4")] {
        let process = crunch(&lab, &format!("{variables} taskset -c 0"), threads);
        lab.inspect(process.pid(), "").assert_no_finding();
    }
}

#[test]
fn a_starved_holder_is_one_finding() {
    let lab = Lab::exclusive();
    let process = crunch(&lab, "NCPUS=4 taskset -c 0", "4 locked");
    outlast_long_hold();
    let report = lab.inspect(process.pid(), "");
    let finding = report.only_finding("cpu_confinement");
    finding.assert_names(&["starved lock holder", "table_lock"]);
    assert_eq!(finding.victim_tids().len(), 1);
}

#[test]
fn a_cpuset_and_a_quota_are_named() {
    let lab = Lab::exclusive();
    let is_unified = std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    let quota =
        if is_unified { ("cpu.max", "10000 100000") } else { ("cpu.cfs_quota_us", "10000") };
    for (controller, settings, words) in [
        ("cpuset", &[("cpuset.cpus", "0"), ("cpuset.mems", "0")][..], "cpuset allows 1 CPU"),
        ("cpu", &[quota], "quota allows 0.10"),
    ] {
        let hierarchy =
            PathBuf::from("/sys/fs/cgroup").join(if is_unified { "" } else { controller });
        let cgroup = Cgroup(hierarchy.join(format!("lockmon-test-{}", std::process::id())));
        std::fs::create_dir(&cgroup.0).expect("the test needs to make a cgroup");
        let process = crunch(&lab, "NCPUS=4", "4");
        for (file, value) in settings.iter().chain([&("cgroup.procs", &*process.pid().to_string())])
        {
            std::fs::write(cgroup.0.join(file), value).expect("the controller must be enabled");
        }
        lab.inspect(process.pid(), "").only_finding("cpu_confinement").assert_names(&[words]);
    }
}

struct Cgroup(PathBuf);

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}
