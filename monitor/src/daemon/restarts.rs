//! Tells a target's restart from its forks, and from the new process that a reconfigure starts.

use super::discovery::Claims;
use std::collections::{BTreeMap, BTreeSet};

/// There is one of these for each job step.
const TRANSIENT: &str = "slurmstepd";

#[derive(Default)]
pub struct Restarts {
    /// Each claimed process that the last scan found.
    known: BTreeMap<u32, Process>,
    /// Targets whose leading process has gone.
    vacant: BTreeSet<String>,
}

struct Process {
    target: String,
    /// Its parent was not of the same target.
    leads: bool,
    /// Seen in two scans, which rules out the short-lived parent of a daemonizing process.
    settled: bool,
}

impl Restarts {
    /// Returns the targets that have just restarted.
    pub fn update(
        &mut self,
        claims: &Claims,
        parent: impl Fn(u32) -> Option<u32>,
        took_over: impl Fn(u32) -> bool,
    ) -> Vec<String> {
        let target_of = |pid: u32| claims.get(&pid).map(|claim| &claim.target);
        let gone = self.known.extract_if(.., |pid, it| target_of(*pid) != Some(&it.target));
        let gone: Vec<_> = gone.map(|(_, it)| it).filter(|it| it.leads && it.settled).collect();
        let leads = |pid: u32| parent(pid).is_some_and(|it| target_of(it) != target_of(pid));
        for Process { target, .. } in gone {
            // A successor may have been the old process's child until now.
            for (pid, process) in self.known.iter_mut().filter(|(_, it)| it.target == target) {
                process.leads |= leads(*pid) && took_over(*pid);
            }
            if !self.known.values().any(|it| it.leads && it.target == target) {
                self.vacant.insert(target);
            }
        }
        self.known.values_mut().for_each(|process| process.settled = true);
        let mut restarted = Vec::new();
        for (pid, claim) in claims.iter().filter(|(_, claim)| claim.target != TRANSIENT) {
            self.known.entry(*pid).or_insert_with(|| {
                let leads = leads(*pid);
                let filled = leads.then(|| self.vacant.take(&claim.target)).flatten();
                restarted.extend(filled.filter(|_| !took_over(*pid)));
                Process { target: claim.target.clone(), leads, settled: false }
            });
        }
        restarted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::discovery::{Claim, GroupKey, GroupKind};

    /// Each scan lists (pid, parent). A reconfigure started those from 100 up.
    fn count(scans: &[&[(u32, u32)]]) -> usize {
        let group = GroupKey { settings: Default::default(), kind: GroupKind::Schedulers };
        let claim = Claim {
            start_ticks: 0,
            target: "munged".into(),
            is_scheduler: true,
            discovered: true,
            group,
        };
        let mut restarts = Restarts::default();
        let counts = scans.iter().map(|scan| {
            let claims = scan.iter().map(|(pid, _)| (*pid, claim.clone())).collect();
            let parent = |pid| Some(scan.iter().find(|it| it.0 == pid)?.1);
            restarts.update(&claims, parent, |pid| pid >= 100).len()
        });
        counts.sum()
    }

    #[test]
    fn forks_and_daemonising_are_no_restart() {
        assert_eq!(count(&[&[(5, 1)], &[(6, 1)], &[(6, 1), (7, 6)], &[(6, 1), (8, 6)]]), 0);
    }

    #[test]
    fn a_reconfigure_is_no_restart_and_hides_none() {
        let (old, new): (&[_], &[_]) = (&[(5, 1)], &[(100, 1)]);
        for between in [&[][..], &[(5, 1), (100, 1)], &[(5, 1), (100, 5)]] {
            assert_eq!(count(&[old, old, between, new, new]), 0);
            assert_eq!(count(&[old, old, between, new, new, &[(7, 1)]]), 1);
        }
    }

    #[test]
    fn a_successor_is_one_restart_even_if_a_fork_lingers() {
        assert_eq!(count(&[&[(5, 1)], &[(5, 1), (6, 5)], &[(6, 1), (7, 1)], &[(7, 1)]]), 1);
        assert_eq!(count(&[&[(5, 1)], &[(5, 1)], &[], &[(7, 1), (8, 7)]]), 1);
    }
}
