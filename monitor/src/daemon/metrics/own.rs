//! The series about the monitor itself.

use super::Metrics;
use super::families::Families;
use crate::daemon::Shared;
use procfs::process::Process;

pub fn add(out: &mut Families, metrics: &Metrics, shared: &Shared) {
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    out.add(("lockmon_build_info", "The running version."), &version, 1.0);
    let costs = metrics.costs;
    for (map, lost) in [("waits", costs.lost_waits), ("holds", costs.lost_holds)] {
        let family =
            ("lockmon_map_full_total", "Waits and holds that a kernel map had no room for.");
        out.add(family, &[("map", map)], lost as f64);
    }
    let (cpu, memory) = usage().unwrap_or_default();
    let (incidents, uprobes) = (shared.incidents.counts(), metrics.costs.uprobes);
    #[rustfmt::skip]
    let plain = [
        ("lockmon_cpu_seconds_total", "CPU time of the monitor and its helpers.", cpu),
        ("lockmon_resident_memory_bytes", "Memory of the monitor and its helpers.", memory),
        ("lockmon_look_seconds_total", "Time that passed during looks.", metrics.looking.as_secs_f64()),
        ("lockmon_uprobe_cost_seconds_total", "Targets' time that uprobes took, estimated.", uprobes.cost.as_secs_f64()),
        ("lockmon_uprobe_detached_seconds_total", "Time that uprobes were off, to keep the budget or while the daemon was held up.", uprobes.detached.as_secs_f64()),
        ("lockmon_wait_probe_cost_seconds_total", "The most time that the wait probes took from any workload, estimated.", costs.waits.cost.as_secs_f64()),
        ("lockmon_wait_probe_detached_seconds_total", "Time that the wait probes were off to keep their budget. While it grows, wait figures are estimates.", costs.waits.detached.as_secs_f64()),
        ("lockmon_lost_events_total", "Sampled stacks that the ring buffer had no room for.", costs.lost_events as f64),
        ("lockmon_config_last_reload_successful", "0 if the last reload was refused.", f64::from(!metrics.reload_failed)),
        ("lockmon_incidents_saved_total", "Incidents that were written.", incidents.saved as f64),
        ("lockmon_incident_failures_total", "Failed attempts to write an incident.", incidents.failures as f64),
        ("lockmon_incident_bytes", "The size of the saved incidents.", incidents.bytes as f64),
        ("lockmon_alert_deliveries_total", "Requests that an Alertmanager accepted.", metrics.deliveries as f64),
        ("lockmon_alert_delivery_failures_total", "Failed requests to an Alertmanager.", metrics.failed_deliveries as f64),
        ("lockmon_job_gathers_total", "Times that this daemon gathered a job's nodes.", metrics.jobs.gathers as f64),
        ("lockmon_job_gather_failures_total", "Attempts to gather a job that Slurm or a node did not answer.", metrics.jobs.failed_gathers as f64),
        ("lockmon_job_deliveries_total", "Messages, comments and commands that told of a job's verdict.", metrics.jobs.deliveries as f64),
        ("lockmon_job_delivery_failures_total", "Failed attempts to tell of a job's verdict.", metrics.jobs.failed_deliveries as f64),
        ("lockmon_socket_refusals_total", "Requests on the socket that were refused.", metrics.refused_requests as f64),
    ];
    for (name, help, value) in plain {
        out.add((name, help), &[], value);
    }
}

/// CPU seconds and resident bytes.
fn usage() -> Option<(f64, f64)> {
    let us = Process::myself().ok()?;
    let helpers = us.tasks().ok()?.flatten().flat_map(|task| task.children().unwrap_or_default());
    let (mut ticks, mut pages) = (0, 0);
    for stat in helpers.filter_map(|pid| Process::new(pid as i32).ok()?.stat().ok()) {
        (ticks, pages) = (ticks + stat.utime + stat.stime, pages + stat.rss);
    }
    let stat = us.stat().ok()?;
    ticks += stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
    let seconds = ticks as f64 / procfs::ticks_per_second() as f64;
    Some((seconds, ((pages + stat.rss) * procfs::page_size()) as f64))
}
