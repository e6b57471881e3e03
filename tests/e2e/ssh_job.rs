//! `monitor job` without Slurm, on two nodes that are reached through a real `sshd`.

use lockmon_tests::*;
use serde_json::json;

const OWNER: (&str, u32) = USERS[0];
const JOB: &str = "12[3].head";

fn ask<'lab>(hosts: &Hosts<'lab>, uid: u32, arguments: &str) -> Cmd<'lab> {
    hosts.head.command(&format!("{} ./monitor job {STALL} {arguments}", as_user(uid)))
}

/// Starts the owner's hung job, and puts a `qstat` on the PATH that prints what OpenPBS would.
fn start_pbs_job<'lab>(lab: &'lab Lab, hosts: &Hosts, ranks_wrapper: &str) -> MpiJob<'lab> {
    let listing = format!(
        "Job Id: {JOB}\n    Job_Owner = {}@head\n    job_state = R\n    exec_host = n1/0+n1/1+n\n\t2/0\n",
        OWNER.0
    );
    lab.write_script("pbs/qstat", &format!("test \"$*\" = '-f {JOB}' && printf '{listing}'"));
    lab.sh.set_var("PATH", format!("{}:/usr/sbin:/usr/bin", lab.path("pbs").display()));
    lab.install_monitor();
    let program = Mpi::Mpich4.build(lab, "mpi_job.c", "");
    let wrapper = format!("{} env PBS_JOBID={JOB}", as_user(OWNER.1));
    let line = format!("{ranks_wrapper} {} last recv", program.display());
    Mpi::Mpich4.launch_on(lab, hosts, &wrapper, &line)
}

#[track_caller]
fn assert_odd_rank(lab: &Lab, report: &Report) {
    let text = lab.text_of(report);
    report.only_finding("mpi_hang");
    assert_eq!(report.json["findings"][0]["outliers"], json!([2]));
    assert!(text.starts_with(&format!("MPI HANG  job {JOB}, 3 ranks on 2 nodes")), "{text}");
    assert!(text.contains("rank 2     n2  MPI_Recv from any rank, tag 1 "), "{text}");
    let processes = report.json["processes"].as_array().unwrap();
    assert_eq!(processes.iter().filter(|it| it["job"]["mpi"] == true).count(), 3, "{report}");
}

#[test]
fn root_reaches_a_pbs_job_or_a_list_of_hosts_and_counts_each_node_once() {
    let lab = Lab::exclusive();
    let hosts = Hosts::start(&lab);
    let _job = start_pbs_job(&lab, &hosts, "");
    lab.sh.write_file("nodes", "n1\r\nn1\r\nn2 slots=1\r\n").unwrap();
    for arguments in [JOB, "--hosts=n[1-2],n1.cluster --launcher=pdsh", "12[3] --hostfile=nodes"] {
        assert_odd_rank(&lab, &lab.report(ask(&hosts, 0, arguments)));
    }
    let finished = lab.finish(ask(&hosts, 0, "12[4] --hosts=n1"));
    assert!(finished.status.code() == Some(2), "{finished}");
    assert!(finished.stderr.contains("no process of job 12[4]"), "{finished}");
}

#[test]
fn the_owner_asks_the_daemons_and_another_user_learns_nothing() {
    let lab = Lab::exclusive();
    let hosts = Hosts::start(&lab);
    let target = format!("[[target]]\nname = 'ranks'\nuser = {}\n", OWNER.1);
    lab.sh.write_file("lockmon.toml", target).unwrap();
    let options = "--config=lockmon.toml --allow-users";
    let _daemons = hosts.nodes.each_ref().map(|node| {
        lab.run(node.command("mount -t tmpfs none").arg(lab.create_folder("incidents")));
        Daemon::searching(&lab, node, options)
    });
    let _job = start_pbs_job(&lab, &hosts, "");
    assert_odd_rank(&lab, &lab.report(ask(&hosts, OWNER.1, JOB)));
    for (arguments, cause) in [(JOB, "another user"), ("12[3] --hosts=n[1-2]", "no process of")] {
        let finished = lab.finish(ask(&hosts, USERS[1].1, arguments));
        assert!(finished.status.code() == Some(2) && finished.stderr.contains(cause), "{finished}");
    }
}

/// Hydra starts the ranks, and a wrapper gives them the variables that PALS would.
#[test]
fn without_a_size_the_nodes_counts_add_up_to_it() {
    let lab = Lab::exclusive();
    let hosts = Hosts::start(&lab);
    let script = "export PALS_RANKID=$PMI_RANK PALS_LOCAL_SIZE=$MPI_LOCALNRANKS PALS_APID=run-1\n\
                  LATE_PMI_SIZE=$PMI_SIZE exec env -u PMI_SIZE \"$@\"";
    lab.write_script("pals", script);
    let _job = start_pbs_job(&lab, &hosts, lab.path("pals").to_str().unwrap());
    assert_odd_rank(&lab, &lab.report(ask(&hosts, 0, JOB)));
    // A list of hosts may have left some out.
    let report = lab.report(ask(&hosts, 0, "--hosts=n[1-2]"));
    assert!(lab.text_of(&report).starts_with("MPI UNDECIDED (partial)"));
}

#[test]
fn a_node_that_cannot_be_reached_or_trusted_is_named_with_the_cause() {
    let lab = Lab::exclusive();
    let hosts = Hosts::start(&lab);
    let _job = start_pbs_job(&lab, &hosts, "");
    let planted = format!("home/{}/monitor", OWNER.0);
    lab.write_script(&planted, &format!("touch {}", lab.path("ran").display()));
    lab.run(hosts.nodes[1].command(&format!("chown {} {planted}", OWNER.1)));
    lab.run(hosts.nodes[1].command(&format!("mount --bind {planted} monitor")));
    for launcher in ["ssh", "pdsh"] {
        let report = lab.report(ask(&hosts, 0, &format!("--hosts=n[1-3] --launcher={launcher}")));
        report.assert_no_finding();
        assert_eq!(report.json["silent_nodes"], json!(["n2", "n3"]));
        report.assert_note("n2 gave no report: another user could have changed");
        report.assert_note("n3 gave no report: ssh: connect to host n3");
        assert!(lab.text_of(&report).starts_with("MPI UNDECIDED (partial)"));
    }
    assert!(!lab.path("ran").exists());
}

#[test]
fn no_shell_interprets_a_host_an_id_or_a_path() {
    let lab = Lab::shared();
    let hosts = Hosts::start(&lab);
    lab.install_monitor();
    for arguments in
        [["1;touch ran", "--hosts=n1"], ["1", "--hosts=n1;touch ran"], ["1", "--hosts=-oA=b"]]
    {
        let finished = lab.finish(ask(&hosts, 0, "").args(arguments));
        assert!(
            finished.status.code() == Some(2) && !finished.stderr.contains("asking"),
            "{finished}"
        );
    }
    // The node says which file it could not read, so the name has arrived as it was.
    let profile = "/it's $(id) `id` %h *.toml";
    for launcher in ["ssh", "pdsh"] {
        let ask = ask(&hosts, 0, &format!("--hosts=n1 --launcher={launcher} --profile"));
        let finished = lab.finish(ask.arg(profile));
        assert!(finished.stderr.contains(&format!("the profile {profile}:")), "{finished}");
    }
}
