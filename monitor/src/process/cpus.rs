//! Which CPUs a thread may use, how much of them, and how long it has waited for one.

use super::read_text;
use monitor_core::observation::cpus::{CpuSet, Quota};
use monitor_core::observation::ids::ThreadId;
use procfs::process::MountInfos;
use procfs::{FromRead, ProcessCGroups};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// What a process's cgroups allow.
#[derive(Clone, Default)]
pub struct Limits {
    pub cpuset: Option<CpuSet>,
    pub quota: Option<Quota>,
}

#[derive(Clone, Copy)]
pub struct Times {
    pub ran: Duration,
    /// Without the wait that it is in now.
    pub waited: Duration,
}

pub fn affinity(id: ThreadId) -> Option<CpuSet> {
    let status = read_text(format!("/proc/{}/task/{}/status", id.pid, id.tid)).ok()?;
    parse_list(super::field(&status, "Cpus_allowed_list")?)
}

pub fn times(id: ThreadId) -> Option<Times> {
    let text = read_text(format!("/proc/{}/task/{}/schedstat", id.pid, id.tid)).ok()?;
    let mut spans = text.split_whitespace().map(|it| it.parse().ok().map(Duration::from_nanos));
    Some(Times { ran: spans.next()??, waited: spans.next()?? })
}

/// For each CPU that is online, how long it has idled.
pub fn idle_times() -> BTreeMap<usize, Duration> {
    let text = read_text("/proc/stat").unwrap_or_default();
    let cpus = text.lines().filter_map(|line| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let cpu = fields.next()?.parse().ok()?;
        Some((cpu, super::clock::from_ticks(fields.nth(3)?.parse().ok()?)))
    });
    cpus.collect()
}

pub fn limits(pid: u32) -> Limits {
    limits_in(&folders(pid))
}

/// `folders` has the nearest cgroups first.
fn limits_in(folders: &[PathBuf]) -> Limits {
    let cpuset = |folder: &PathBuf| {
        let files = ["cpuset.cpus.effective", "cpuset.effective_cpus"];
        files.iter().find_map(|file| parse_list(&read_text(folder.join(file)).ok()?))
    };
    let quotas = folders.iter().filter_map(|folder| quota(folder));
    Limits {
        cpuset: folders.iter().find_map(cpuset),
        quota: quotas.min_by(|one, other| one.cpus.total_cmp(&other.cpus)),
    }
}

fn quota(folder: &Path) -> Option<Quota> {
    let read = |file: &str| read_text(folder.join(file)).ok();
    let version_1 = || Some(read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?);
    let text = read("cpu.max").or_else(version_1)?;
    // No limit is written "max" or "-1".
    let mut numbers = text.split_whitespace().map(|it| it.parse::<u64>().ok());
    let cpus = numbers.next()?? as f64 / numbers.next()??.max(1) as f64;
    let stat = read("cpu.stat")?;
    let throttled = stat.lines().find_map(|it| it.strip_prefix("nr_throttled ")?.parse().ok())?;
    Some(Quota { cgroup: folder.display().to_string(), cpus, throttled })
}

/// The cgroups that can limit a process's CPUs, each followed by those above it.
fn folders(pid: u32) -> Vec<PathBuf> {
    let (Ok(groups), Ok(mounts)) = (
        ProcessCGroups::from_file(format!("/proc/{pid}/cgroup")),
        MountInfos::from_file("/proc/self/mountinfo"),
    ) else {
        return Vec::new();
    };
    let mut folders = Vec::new();
    for (group, mount) in itertools::iproduct!(&groups.0, &mounts.0) {
        let is_mounted =
            |name: &String| name.starts_with("cpu") && mount.super_options.contains_key(name);
        let matches = match mount.fs_type.as_str() {
            "cgroup2" => group.hierarchy == 0,
            "cgroup" => group.controllers.iter().any(is_mounted),
            _ => false,
        };
        if let Some(below) =
            Path::new(&group.pathname).strip_prefix(&mount.root).ok().filter(|_| matches)
        {
            folders.extend(below.ancestors().map(|path| mount.mount_point.join(path)));
        }
    }
    folders
}

/// "0-3,8"
fn parse_list(text: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        // The type bounds the size of the set; no kernel has more CPUs.
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(usize::from));
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_2_gives_the_nearest_cpuset_and_the_tightest_quota() {
        let job = tempfile::tempdir().unwrap();
        let step = job.path().join("step");
        std::fs::create_dir(&step).unwrap();
        for (folder, cpus, max) in
            [(job.path(), "0-7", "150000 100000"), (&step, "0-1,4", "max 100000")]
        {
            std::fs::write(folder.join("cpuset.cpus.effective"), cpus).unwrap();
            std::fs::write(folder.join("cpu.max"), max).unwrap();
            std::fs::write(folder.join("cpu.stat"), "nr_periods 9\nnr_throttled 4\n").unwrap();
        }
        let limits = limits_in(&[step, job.path().into()]);
        assert_eq!(limits.cpuset.unwrap(), [0, 1, 4].into());
        assert_eq!(limits.quota.map(|it| (it.cpus, it.throttled)), Some((1.5, 4)));
    }

    #[test]
    fn an_absurd_range_of_cpus_is_refused() {
        assert_eq!(parse_list("0-9223372036854775807"), None);
    }

    #[test]
    fn fuzz_cpu_lists() {
        crate::fuzz::text(100, &["0-3,8\n", "1,3,64-127"], |list| parse_list(list).is_some());
    }
}
