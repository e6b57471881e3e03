//! The main loop: discovery, the life of the groups, reloads and shutdown.

use super::alerts::Notifier;
use super::config::{Config, Overrides};
use super::discovery::{Claims, Discovery, GroupKey};
use super::restarts::Restarts;
use super::service::{self, Signals};
use super::{Shared, group, lock, socket, web};
use crate::process::{handover, table};
use crate::render::escape::printable;
use anyhow::Result;
use sd_notify::NotifyState;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};
use tracing::{error, info};

const PAUSE: Duration = Duration::from_millis(700);
/// For the groups to end, and again for the last incidents to be written.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Sources {
    pub config_file: Option<PathBuf>,
    pub flags: Overrides,
    pub web_config_file: Option<PathBuf>,
}

type Loaded = Result<(Config, web::Security)>;

pub struct Supervisor {
    shared: Arc<Shared>,
    discovery: Discovery,
    restarts: Restarts,
    sources: Sources,
    web: web::Handle,
    notifier: Notifier,
    groups: Vec<(Arc<group::Handle>, JoinHandle<()>)>,
    /// A reload runs on its own thread, since looking up user names can block.
    reloading: Option<mpsc::Receiver<Loaded>>,
}

impl Supervisor {
    pub fn new(
        shared: Arc<Shared>,
        discovery: Discovery,
        sources: Sources,
        web: web::Handle,
    ) -> Result<Self> {
        let notifier = Notifier::start(shared.clone())?;
        let (restarts, groups) = Default::default();
        Ok(Self { shared, discovery, restarts, sources, web, notifier, groups, reloading: None })
    }

    pub fn run(mut self, signals: &Signals) {
        while !signals.should_stop() {
            if signals.take_reload() {
                self.begin_reload();
            }
            self.finish_reload();
            self.discover();
            self.notifier.update();
            if self.groups.iter().all(|(group, _)| group.has_begun())
                && !self.shared.ready.swap(true, Ordering::Relaxed)
            {
                info!("ready");
                service::notify(NotifyState::Ready);
            }
            // The service manager starts its watchdog only once the daemon is ready.
            if self.shared.ready.load(Ordering::Relaxed) {
                service::notify(NotifyState::Watchdog);
            }
            sleep(PAUSE);
        }
        self.shut_down();
    }

    fn discover(&mut self) {
        let config = self.shared.config();
        let mut claims = self.discovery.scan(&config);
        let parent = |pid| Some(table::stat(pid)?.ppid as u32);
        let restarted = self.restarts.update(&claims, parent, handover::was_started_by_one);
        lock(&self.shared.metrics).add_targets(&claims, &restarted);
        let guests = lock(&self.shared.guests).present();
        for (pid, claim) in socket::guests::claims(guests, &config) {
            claims.entry(pid).or_insert(claim);
        }
        let claims = Arc::new(claims);
        let before = std::mem::replace(&mut *lock(&self.shared.claims), claims.clone());
        self.groups.retain(|(_, thread)| !thread.is_finished());
        self.start_groups(&claims, &before);
        *lock(&self.shared.groups) = self.groups.iter().map(|(group, _)| group.clone()).collect();
    }

    /// Starts the groups that are missing, and wakes those that have a new process.
    fn start_groups(&mut self, claims: &Claims, before: &Claims) {
        for (pid, claim) in claims {
            let serves = |group: &group::Handle| group.key == claim.group && !group.is_stopping();
            match self.groups.iter().find(|(group, _)| serves(group)) {
                Some((_, thread)) if !before.contains_key(pid) => thread.thread().unpark(),
                Some(_) => {}
                None => match group::start(claim.group.clone(), self.shared.clone()) {
                    Ok(group) => self.groups.push(group),
                    Err(error) => return error!("cannot start a thread: {error}"),
                },
            }
        }
    }

    fn begin_reload(&mut self) {
        let (sources, (sender, receiver)) = (self.sources.clone(), mpsc::channel());
        let load = move || {
            let config = Config::load(sources.config_file.as_deref(), &sources.flags)?;
            Ok((config, web::Security::load(sources.web_config_file.as_deref())?))
        };
        match super::spawn("reload", move || drop(sender.send(load()))) {
            Ok(_) => self.reloading = Some(receiver),
            Err(error) => error!("cannot reload: {error}"),
        }
    }

    fn finish_reload(&mut self) {
        let Some(loaded) = self.reloading.as_ref().and_then(|it| it.try_recv().ok()) else {
            return;
        };
        self.reloading = None;
        lock(&self.shared.metrics).reload_failed = loaded.is_err();
        let (config, security) = match loaded {
            Ok(loaded) => loaded,
            Err(error) => {
                return error!(
                    "keeping the old configuration: {}",
                    printable(&format!("{error:#}"))
                );
            }
        };
        self.web.set_security(security);
        self.shared.incidents.set_limit(config.incident_bytes);
        self.discovery.reconsider();
        let claims = Arc::new(self.discovery.scan(&config));
        self.shared.set_claims_and_config(claims.clone(), config);
        // A group whose settings still apply keeps its history and its findings.
        let is_wanted = |key: &GroupKey| claims.values().any(|claim| claim.group == *key);
        for (group, thread) in self.groups.iter().filter(|(group, _)| !is_wanted(&group.key)) {
            group.stop();
            thread.thread().unpark();
        }
        info!("reloaded the configuration");
    }

    fn shut_down(self) {
        service::notify(NotifyState::Stopping);
        for (group, thread) in &self.groups {
            group.stop();
            thread.thread().unpark();
        }
        let deadline = Instant::now() + SHUTDOWN_DEADLINE;
        while self.groups.iter().any(|(_, it)| !it.is_finished()) && Instant::now() < deadline {
            sleep(Duration::from_millis(10));
        }
        self.shared.incidents.flush(SHUTDOWN_DEADLINE);
        info!("stopped");
    }
}
