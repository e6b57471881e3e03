//! Which processes a group watches, and in what role.

use crate::daemon::config::Config;
use crate::daemon::discovery::{Claims, GroupKey, GroupKind, is_ours};
use crate::daemon::role::{Audience, JOB, Role};
use crate::host::live::LiveHost;
use crate::process::{clock, table};
use crate::render::escape::printable;
use monitor_core::Time;
use monitor_core::report::finding::Finding;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tracing::{debug, info};

/// A process is remembered for this long, since its crash is reported after it has gone.
const RETENTION: Duration = Duration::from_secs(30);

pub struct Members {
    key: GroupKey,
    members: BTreeMap<u32, Member>,
    /// The claims that have been acted on.
    applied_claims: BTreeSet<u32>,
    config: Option<std::sync::Arc<Config>>,
}

pub struct Member {
    pub role: Role,
    /// When it was first watched, or last changed its owner.
    pub since: Time,
    pub alive: bool,
    start_ticks: u64,
    last_seen: Time,
}

impl Members {
    pub fn new(key: GroupKey) -> Self {
        Self { key, members: BTreeMap::new(), applied_claims: BTreeSet::new(), config: None }
    }

    /// Takes on the processes claimed for this group, and lets go of those that are not its own.
    pub fn follow(&mut self, claims: &Claims, config: std::sync::Arc<Config>, host: &mut LiveHost) {
        // Except after a reload or for a guest, a process that loses its claim stays watched: it is
        // a fork that has become a job.
        let reloaded = self.config.as_ref().is_some_and(|before| *before != config);
        let lapses = reloaded || self.key.kind == GroupKind::Guests;
        self.config = Some(config);
        let watched: BTreeSet<u32> = host.watched().map(|process| process.pid).collect();
        for pid in &watched {
            let leaves = match claims.get(pid) {
                Some(claim) => claim.group != self.key && claim.group.kind != GroupKind::Guests,
                None => lapses && self.applied_claims.contains(pid),
            };
            if leaves {
                host.remove(*pid);
            }
        }
        let ours = || claims.iter().filter(|(_, claim)| claim.group == self.key);
        let mut parents = Vec::new();
        for (pid, claim) in
            ours().filter(|(pid, it)| !watched.contains(pid) && it.still_fits(**pid))
        {
            host.add(*pid);
            if claim.discovered
                && self.key.settings.follow_forks
                && !self.applied_claims.contains(pid)
            {
                parents.push(*pid);
            }
        }
        self.applied_claims = ours().map(|(pid, _)| *pid).collect();
        if !parents.is_empty() {
            let is_free = |pid: &u32| !claims.contains_key(pid) && !watched.contains(pid);
            let children = table::descendants(&parents).into_iter().filter(is_free);
            children.filter(|pid| !is_ours(*pid)).for_each(|pid| host.add(pid));
        }
    }

    /// Updates each process's role. Runs after a look, so that data read while a process was a
    /// user's is never attributed to a daemon.
    pub fn review(&mut self, claims: &Claims, config: &Config, host: &LiveHost) {
        let now = clock::now();
        self.members.values_mut().for_each(|member| member.alive = false);
        for process in host.watched() {
            let (pid, start_ticks) = (process.pid, process.start_ticks);
            let before = self.members.get(&pid).filter(|it| it.start_ticks == start_ticks);
            // If the effective UID is unchanged, the process still has the same owner.
            let known = before.and_then(|it| it.role.uid);
            let known = known.filter(|uid| table::effective_user(pid) == Some(*uid));
            let Some(uid) = known.or_else(|| table::user(pid)) else { continue };
            let is_system = config.is_system_user(uid);
            let claim =
                claims.get(&pid).filter(|it| it.group == self.key && it.start_ticks == start_ticks);
            let role = match claim.filter(|it| is_system || !it.is_scheduler) {
                Some(claim) => Role {
                    target: claim.target.clone(),
                    audience: if is_system { Audience::Admin } else { Audience::User },
                    uid: Some(uid),
                    is_scheduler: claim.is_scheduler,
                },
                // A dying daemon loses its claim before it is seen to have gone.
                None => {
                    let of_fork = self.role_of_fork(Some(uid), is_system);
                    let dying =
                        before.filter(|it| it.role != of_fork && table::executable(pid).is_none());
                    dying.map_or(of_fork, |it| it.role.clone())
                }
            };
            if before.is_none_or(|before| before.role.target != role.target) {
                let (target, name) = (&role.target, printable(&process.name));
                if claim.is_some() && self.key.kind != GroupKind::Guests {
                    info!(target, pid, "watching {name}");
                } else {
                    debug!(target, pid, "following {name}");
                }
            }
            let since = before.filter(|it| it.role.uid == role.uid).map_or(now, |it| it.since);
            let member = Member { role, since, alive: true, start_ticks, last_seen: now };
            self.members.insert(pid, member);
        }
        self.members.retain(|_, member| now - member.last_seen < RETENTION);
    }

    pub fn living(&self) -> impl Iterator<Item = (u32, &Member)> {
        self.members.iter().filter(|(_, it)| it.alive).map(|(pid, it)| (*pid, it))
    }

    /// There are processes to watch, and none of them can be read.
    pub fn is_shut_out(&self) -> bool {
        self.living().next().is_none()
            && self.applied_claims.iter().any(|pid| table::is_alive(*pid))
    }

    pub fn get(&self, pid: u32) -> Option<&Member> {
        self.members.get(&pid)
    }

    pub fn role(&self, pid: u32) -> Role {
        self.get(pid).map_or_else(|| self.role_of_fork(None, false), |it| it.role.clone())
    }

    /// The process that a finding is attributed to. An affected daemon is preferred to a job.
    pub fn concerned(&self, finding: &Finding) -> u32 {
        let victims = finding.victims.iter().map(|thread| thread.id.pid);
        let known = || [finding.pid].into_iter().chain(victims.clone());
        let is_admins =
            |pid: &u32| self.get(*pid).is_some_and(|it| it.role.audience == Audience::Admin);
        let member = || known().find(|pid| self.members.contains_key(pid));
        known().find(is_admins).or_else(member).unwrap_or(finding.pid)
    }

    fn role_of_fork(&self, uid: Option<u32>, is_system: bool) -> Role {
        let (target, audience) = match &self.key.kind {
            GroupKind::Target(name) if is_system => (&**name, Audience::Admin),
            GroupKind::Target(name) => (&**name, Audience::User),
            _ => (JOB, Audience::User),
        };
        Role { target: target.into(), audience, uid, is_scheduler: false }
    }
}
