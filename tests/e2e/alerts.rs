//! The rules and dashboards in `dashboards/`, and delivery without Prometheus.

use lockmon_tests::*;
use serde_json::Value;

#[test]
fn rules_pass_their_own_tests() {
    let lab = Lab::shared();
    let dashboards = concat!(env!("CARGO_MANIFEST_DIR"), "/../dashboards");
    lab.run(cmd!(lab.sh, "promtool check config {dashboards}/prometheus.yml"));
    lab.run(cmd!(lab.sh, "promtool test rules {dashboards}/alerts.test.yml"));
}

#[test]
fn a_stalled_controller_pages_fills_the_dashboards_and_resolves() {
    let lab = Lab::exclusive();
    let slurm = Slurm::start_in(&lab, Namespace::with_own_pids(&lab), Default::default());
    let prometheus = Prometheus::start(&lab, &slurm.namespace);
    // Nothing listens on the first port.
    let config = "[[target]]\nname = 'slurmctld'\nprobes = 'locks'\nlong_hold = '3s'\n\
                  [alertmanager]\nurls = ['http://127.0.0.1:9', 'http://127.0.0.1:9093']\n\
                  page_after = '2s'\nresolve_after = '1s'\n";
    lab.sh.write_file("lockmon.toml", config).unwrap();
    let daemon = Daemon::searching(&lab, &slurm.namespace, "--config=lockmon.toml");
    let load = slurm.load();
    prometheus.wait_for_data("rate(lockmon_blame_seconds_total{target='slurmctld'}[1m])");
    prometheus.wait_for_data("rate(lockmon_lock_hold_seconds_count{target='slurmctld'}[1m]) > 0");
    drop(load);

    let (file, _clients) = slurm.stall();
    for scraped in [true, false] {
        let alert = prometheus.wait_for_alert("LockmonLongHold", "firing", scraped);
        assert_eq!(alert["labels"]["target"], "slurmctld");
        assert_eq!(alert["labels"]["severity"], "critical");
        let page = alert["annotations"]["description"].as_str().unwrap();
        let locks = ["config", "job", "node", "partition", "federation"];
        assert!(locks.iter().any(|lock| page.contains(&format!("Lock: {lock}."))), "{page}");
        assert!(page.contains("jobcomp") && page.contains("`monitor incidents "), "{page}");
    }
    dashboard_queries(&lab).iter().for_each(|query| prometheus.wait_for_data(query));
    let metrics = daemon.metrics();
    assert!(Daemon::total(&metrics, "lockmon_alert_delivery_failures_total") > Some(0.0));
    lab.sh.write_file("metrics", metrics).unwrap();
    lab.run(cmd!(lab.sh, "sh -c 'promtool check metrics < metrics'"));

    let _reader = lab.start(cmd!(lab.sh, "cat {file}"));
    for scraped in [true, false] {
        prometheus.wait_for_alert("LockmonLongHold", "resolved", scraped);
    }
    daemon.process.wait_for_line("event=\"cleared\"");
    let alerts = prometheus.alerts();
    assert!(alerts.iter().all(|it| it["labels"]["alertname"] == "LockmonLongHold"), "{alerts:?}");
    let shown = lab.run(lab.monitor("incidents last --state-dir=incidents"));
    for text in ["read_slurm_conf", "jobcomp.log", "The minute before"] {
        assert!(shown.contains(text), "no `{text}` in {shown}");
    }
}

/// With the variables filled in as Grafana would.
fn dashboard_queries(lab: &Lab) -> Vec<String> {
    let mut queries = Vec::new();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../dashboards/grafana");
    for file in lab.sh.read_dir(folder).unwrap() {
        let dashboard: Value = serde_json::from_str(&lab.sh.read_file(file).unwrap()).unwrap();
        let panels = dashboard["panels"].as_array().unwrap();
        for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
            let query = target["expr"].as_str().unwrap();
            assert!(query.contains("$job") && query.contains("$instance"), "{query}");
            let query = query.replace("$job", "lockmon").replace("$instance", ".+");
            let query = query.replace("$__rate_interval", "2m").replace("$__range", "1h");
            queries.push(query.replace("$target", "slurmctld"));
        }
    }
    assert!(!queries.is_empty());
    queries
}
