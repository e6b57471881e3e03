//! The shape of the TOML file.

use super::values::{
    Account, Authorities, Budget, CommandLine, Folder, Lead, Name, Pattern, Probes, Size, Span,
    Unit, Url,
};
use super::{Alertmanager, Jobs, Overrides};
use crate::process::identity::SCHEDULERS;
use crate::toml_errors;
use anyhow::{Result, ensure};
use monitor_core::job_record::Channel;
use monitor_core::report::finding::Kind;
use serde::Deserialize;
use std::collections::BTreeSet;
use std::time::Duration;
use toml::Spanned;

/// Each is a label value, and may cost a thread.
const MAX_TARGETS: usize = 32;
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub schedulers: Option<bool>,
    #[serde(default)]
    pub system_users: Vec<Account>,
    #[serde(default = "no_section")]
    pub defaults: Spanned<Section>,
    #[serde(default)]
    pub target: Vec<Spanned<Section>>,
    #[serde(default)]
    pub incidents: Incidents,
    #[serde(default)]
    pub alertmanager: Delivery,
    #[serde(default)]
    pub jobs: JobsSection,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of settings")]
pub struct Section {
    pub name: Option<Name>,
    pub executable: Option<Pattern>,
    pub user: Option<Account>,
    pub cgroup: Option<Pattern>,
    pub unit: Option<Unit>,
    probes: Option<Probes>,
    long_hold: Option<Span>,
    stall: Option<Span>,
    budget: Option<Budget>,
    wait_budget: Option<Budget>,
    follow_forks: Option<bool>,
    #[serde(default)]
    suppress: Vec<String>,
    mute: Option<Vec<Kind>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Incidents {
    pub max_size: Option<Size>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Delivery {
    #[serde(default)]
    urls: Vec<Url>,
    ca_file: Option<Authorities>,
    page_after: Option<Span>,
    resolve_after: Option<Span>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct JobsSection {
    gather: bool,
    notify: bool,
    admin_comment: bool,
    command: CommandLine,
    last_look: Option<Lead>,
    verdict_dir: Option<Folder>,
}

impl File {
    pub fn parse(text: &str) -> Result<Self> {
        let file: Self = toml::from_str(text)
            .map_err(|error| toml_errors::explain(text, &error, "configuration.md"))?;
        let line = |section: &Spanned<Section>| toml_errors::line(text, section.span().start);
        ensure!(
            file.defaults.get_ref().name.is_none() && !file.defaults.get_ref().selects(),
            "line {}: [defaults] selects no process; move the name and selectors to a [[target]]",
            line(&file.defaults)
        );
        let mut names = BTreeSet::new();
        for target in &file.target {
            let (line, target) = (line(target), target.get_ref());
            let name = target.name.as_ref().map_or("", |name| &name.0);
            ensure!(!name.is_empty(), "line {line}: this target has no name; add name = \"...\"");
            ensure!(names.insert(name), "line {line}: a second target is named {name}; rename it");
            ensure!(
                names.len() <= MAX_TARGETS,
                "line {line}: there are over {MAX_TARGETS} targets; join some with * in a selector"
            );
            let is_scheduler = SCHEDULERS.contains(&name);
            ensure!(
                !is_scheduler || !target.selects(),
                "line {line}: {name} is recognised by itself; remove the selectors, or choose another name"
            );
            ensure!(
                is_scheduler || target.selects(),
                "line {line}: {name} selects nothing; {}add executable, user, cgroup or unit",
                toml_errors::nearest(name, SCHEDULERS)
                    .map_or(String::new(), |near| format!("write {near}, or "))
            );
        }
        Ok(file)
    }
}

impl Section {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            probes: self.probes.as_ref().map(|it| it.0),
            long_hold: self.long_hold.as_ref().map(|it| it.0),
            stall: self.stall.as_ref().map(|it| it.0),
            budget: self.budget.as_ref().map(|it| it.0),
            wait_budget: self.wait_budget.as_ref().map(|it| it.0),
            follow_forks: self.follow_forks,
            suppress: self.suppress.clone(),
            mute: self.mute.clone(),
        }
    }

    fn selects(&self) -> bool {
        self.executable.is_some()
            || self.user.is_some()
            || self.cgroup.is_some()
            || self.unit.is_some()
    }
}

impl Delivery {
    pub fn resolve(self) -> Alertmanager {
        Alertmanager {
            urls: self.urls.into_iter().map(|url| url.0).collect(),
            authorities: self.ca_file.map(|it| it.0),
            page_after: self.page_after.map_or(MINUTE, |it| it.0),
            resolve_after: self.resolve_after.map_or(MINUTE, |it| it.0),
        }
    }
}

impl JobsSection {
    pub fn resolve(self) -> Jobs {
        let channels = [
            self.notify.then_some(Channel::Notify),
            self.admin_comment.then_some(Channel::AdminComment),
            (!self.command.0.is_empty()).then_some(Channel::Command),
        ];
        let channels = Vec::from_iter(channels.into_iter().flatten());
        Jobs {
            gather: self.gather || !channels.is_empty(),
            channels,
            command: self.command.0,
            last_look: self.last_look.map_or(Some(2 * MINUTE), |it| it.0),
            verdict_dir: self.verdict_dir.and_then(|it| it.0),
        }
    }
}

fn no_section() -> Spanned<Section> {
    Spanned::new(0..0, Section::default())
}
