//! Decides when a finding becomes an alert and when that resolves, as the shipped rules do.

use crate::daemon::config::Alertmanager;
use crate::daemon::notice::Notice;
use crate::daemon::role::Audience;
use heck::ToUpperCamelCase;
use humantime::format_rfc3339_millis;
use monitor_core::Time;
use monitor_core::report::finding::Kind;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::iter::repeat;
use std::time::{Duration, SystemTime};

/// Alertmanager keeps alerts in memory, so it is told again this often.
const REPEAT: Duration = Duration::from_secs(60);
/// An alert that is not repeated ends after this, and one that has ended is forgotten.
const VALIDITY: Duration = Duration::from_secs(300);

type Labels = BTreeMap<&'static str, String>;

pub struct Schedule {
    host: String,
    /// Findings with the same labels are one alert.
    alerts: BTreeMap<Labels, Alert>,
    last_sent: (Time, SystemTime),
}

/// What one of the shipped rules says.
struct Rule {
    name: String,
    severity: &'static str,
    delay: Duration,
}

struct Alert {
    notice: Notice,
    delay: Duration,
    since: Time,
    last_seen: Time,
    fired: bool,
    resolved: Option<Time>,
}

impl Schedule {
    pub fn new(host: String) -> Self {
        Self { host, alerts: BTreeMap::new(), last_sent: (Time::ZERO, SystemTime::UNIX_EPOCH) }
    }

    /// Returns every alert, if one has changed or it is time to repeat them. The time of day can
    /// be stepped, so it only dates what is sent.
    pub fn update<'a>(
        &mut self,
        open: impl Iterator<Item = &'a Notice>,
        config: &Alertmanager,
        now: Time,
        time_of_day: SystemTime,
    ) -> Option<Value> {
        let age = |time: Time| now.saturating_sub(time);
        for (notice, rule) in open.flat_map(|it| repeat(it).zip(rules(it, config))) {
            let (labels, notice, delay) =
                (labels(notice, &rule, &self.host), notice.clone(), rule.delay);
            let new =
                Alert { notice, delay, since: now, last_seen: now, fired: false, resolved: None };
            match self.alerts.get_mut(&labels).filter(|alert| alert.resolved.is_none()) {
                Some(alert) => (alert.last_seen, alert.delay) = (now, delay),
                None => drop(self.alerts.insert(labels, new)),
            }
        }
        self.alerts.retain(|_, it| it.last_seen == now || it.fired);
        self.alerts.retain(|_, it| it.resolved.is_none_or(|at| age(at) < VALIDITY));
        let mut changed = false;
        for alert in self.alerts.values_mut().filter(|alert| alert.resolved.is_none()) {
            if !alert.fired && age(alert.since) >= alert.delay {
                (alert.fired, changed) = (true, true);
            } else if age(alert.last_seen) >= config.resolve_after {
                (alert.resolved, changed) = (Some(now), true);
            }
        }
        let fired = self.alerts.iter().filter(|(_, alert)| alert.fired);
        // After a step, what Alertmanager was last told may have expired.
        let (sent, dated) = self.last_sent;
        let is_stale = time_of_day.duration_since(dated).map_or(true, |it| it >= REPEAT);
        let is_due = changed || age(sent) >= REPEAT || is_stale;
        if !is_due || fired.clone().next().is_none() {
            return None;
        }
        self.last_sent = (now, time_of_day);
        let date = |time: Time| {
            let date = time_of_day + time.saturating_sub(now) - age(time);
            format_rfc3339_millis(date.max(SystemTime::UNIX_EPOCH)).to_string()
        };
        Some(fired.map(|(labels, alert)| alert.to_json(labels, &self.host, now, date)).collect())
    }
}

fn rules(notice: &Notice, config: &Alertmanager) -> Vec<Rule> {
    const CONFINEMENT_DELAY: Duration = Duration::from_secs(300);
    let (severity, delay) = match notice.kind {
        // These findings are conclusive, so they alert without delay.
        Kind::Deadlock | Kind::AbandonedLock | Kind::Crash => ("critical", Duration::ZERO),
        Kind::LockOrder | Kind::MpiHang => ("info", Duration::ZERO),
        Kind::CpuConfinement => ("warning", CONFINEMENT_DELAY),
        _ => ("critical", config.page_after),
    };
    let own = Rule { name: notice.kind.word().to_upper_camel_case(), severity, delay };
    let users = |delay| Rule { name: "UserFinding".into(), severity: "info", delay };
    match (notice.role.audience, notice.kind) {
        (Audience::Admin, _) => vec![own],
        (Audience::User, Kind::MpiHang | Kind::CpuConfinement) => {
            vec![own, users(config.page_after)]
        }
        (Audience::User, _) => vec![users(delay)],
    }
}

fn labels(notice: &Notice, rule: &Rule, host: &str) -> Labels {
    let mut labels = Labels::from([
        ("alertname", format!("Lockmon{}", rule.name)),
        ("severity", rule.severity.into()),
        ("instance", host.into()),
        ("kind", notice.kind.word().into()),
        ("target", notice.role.target.clone()),
        ("audience", notice.role.audience.word().into()),
    ]);
    labels.extend((notice.role.audience == Audience::User).then(|| ("uid", notice.owner())));
    labels
}

impl Alert {
    fn to_json(
        &self,
        labels: &Labels,
        host: &str,
        now: Time,
        date: impl Fn(Time) -> String,
    ) -> Value {
        let Notice { id, kind, role, pid, lock, function } = &self.notice;
        let command = match role.audience {
            Audience::Admin => format!("monitor incidents {id}"),
            Audience::User => format!("monitor inspect --pid {pid}"),
        };
        json!({
            "labels": labels,
            "annotations": {
                "summary": format!("{} in {} on {host}", kind.word(), role.target),
                "description": format!(
                    "Lock: {lock}. Function: {function}. Run `{command}` on {host} for the rest."
                ),
                "runbook_url": format!("docs/runbook.md#{}", labels["alertname"].to_lowercase()),
            },
            "startsAt": date(self.since),
            "endsAt": date(self.resolved.unwrap_or(now + VALIDITY)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::config::Config;
    use crate::daemon::role::Role;

    fn notice(kind: Kind, audience: Audience) -> Notice {
        let role = Role { target: "slurmctld".into(), audience, uid: Some(0), is_scheduler: true };
        let (id, lock, function) = Default::default();
        Notice { id, kind, role, pid: 1, lock, function }
    }

    /// The seconds at which Alertmanager would see the alert begin and end.
    fn transitions(kind: Kind, is_open: impl Fn(u64) -> bool) -> Vec<u64> {
        transitions_by(|second| second, kind, is_open)
    }

    fn transitions_by(
        clock: impl Fn(u64) -> u64,
        kind: Kind,
        is_open: impl Fn(u64) -> bool,
    ) -> Vec<u64> {
        let config = Config::parse("", &Default::default()).unwrap().alertmanager;
        let notice = notice(kind, Audience::Admin);
        let (mut schedule, mut firing) = (Schedule::new("head".into()), false);
        let changes = |second: &u64| {
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(clock(*second));
            let open = is_open(*second).then_some(&notice).into_iter();
            let Some(sent) = schedule.update(open, &config, Time::from_secs(*second), now) else {
                return false;
            };
            let fires =
                humantime::parse_rfc3339(sent[0]["endsAt"].as_str().unwrap()).unwrap() > now;
            std::mem::replace(&mut firing, fires) != fires
        };
        (0..1000).filter(changes).collect()
    }

    #[test]
    fn a_deadlock_pages_at_once_and_a_hold_after_a_minute() {
        assert_eq!(transitions(Kind::Deadlock, |it| (10..=20).contains(&it)), [10, 80]);
        assert_eq!(transitions(Kind::LongHold, |it| (10..=100).contains(&it)), [70, 160]);
    }

    #[test]
    fn each_kind_has_the_name_severity_and_delay_of_its_shipped_rule() {
        let shipped = [
            include_str!("../../../../dashboards/alerts.yml"),
            include_str!("../../../../dashboards/mpi-alerts.yml"),
        ];
        let config = Config::parse("", &Default::default()).unwrap().alertmanager;
        let of_jobs = [Kind::MpiHang, Kind::CpuConfinement].map(|kind| (kind, Audience::User));
        for (kind, audience) in
            Kind::ALL.map(|kind| (kind, Audience::Admin)).into_iter().chain(of_jobs)
        {
            let ours = rules(&notice(kind, audience), &config);
            assert_eq!(ours.len(), if audience == Audience::User { 2 } else { 1 });
            for Rule { name, severity, delay } in ours {
                let mut all = shipped.iter().flat_map(|file| file.split("- alert: Lockmon"));
                let text = all.find(|text| text.lines().next() == Some(&name)).unwrap();
                let value = |key| text.lines().find_map(|line| line.trim().strip_prefix(key));
                let theirs = humantime::parse_duration(value("for: ").unwrap_or("0s")).unwrap();
                assert_eq!((value("severity: "), theirs), (Some(severity), delay), "{name}");
            }
        }
    }

    #[test]
    fn a_step_of_the_clock_changes_nothing() {
        for (before, after) in [(0, 86_400), (86_400, 0)] {
            for step_at in [30, 90, 130] {
                let clock = |second| second + if second < step_at { before } else { after };
                let is_open = |second| (10..=100).contains(&second);
                assert_eq!(transitions_by(clock, Kind::LongHold, is_open), [70, 160]);
            }
        }
    }

    #[test]
    fn short_holds_never_page_and_a_gap_does_not_flap() {
        assert!(transitions(Kind::LongHold, |it| it % 60 < 50).is_empty());
        assert_eq!(transitions(Kind::LongHold, |it| it <= 400 && it % 100 < 70), [60, 460]);
    }
}
