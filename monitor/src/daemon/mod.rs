//! Always on: finds what to watch, and turns what is seen into metrics, alerts and incidents.
//!
//! Each group of processes is watched on a thread of its own, which hands its results to the
//! others and never waits for them. Nothing that serves a client touches a target's memory.

pub mod alerts;
pub mod config;
pub(crate) mod discovery;
mod group;

pub mod incidents;
mod jobs;
mod metrics;
mod notice;
mod reporters;
mod restarts;
pub mod role;
mod service;
pub mod socket;
mod supervisor;
#[cfg(test)]
mod tests;
mod view;
pub mod web;

use crate::session::Session;
use anyhow::{Result, ensure};
use config::{Config, Overrides, Settings};
use discovery::{Claims, Discovery};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use supervisor::Supervisor;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tracing::info;

pub struct Options {
    pub config_file: Option<PathBuf>,
    pub flags: Overrides,
    pub pids: Vec<u32>,
    pub listener: TcpListener,
    pub web_config_file: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub socket: Option<PathBuf>,
    pub allow_users: bool,
    pub start_watch: Box<StartWatch>,
}

pub type StartWatch = dyn Fn(&[u32], &Settings) -> Result<Session> + Send + Sync;

/// What the threads share. No lock is held across anything that can block.
struct Shared {
    start_watch: Box<StartWatch>,
    config: Mutex<Arc<Config>>,
    claims: Mutex<Arc<Claims>>,
    groups: Mutex<Vec<Arc<group::Handle>>>,
    guests: Mutex<socket::guests::Guests>,
    metrics: Mutex<metrics::Metrics>,
    incidents: incidents::Recorder,
    reporters: Mutex<reporters::Reporters>,
    ready: AtomicBool,
}

pub fn run(options: Options) -> Result<()> {
    crate::heap::keep_small();
    let signals = service::Signals::register()?;
    let config = Config::load(options.config_file.as_deref(), &options.flags)?;
    let web_config = web::Security::load(options.web_config_file.as_deref())?;
    // Raising it takes a capability that is not kept.
    crate::probes::memlock::raise();
    service::drop_capabilities(config.jobs.verdict_dir.is_some())?;
    ensure!(
        options.socket.is_some() || !config.jobs.gather,
        "[jobs] needs a socket, on which the job's other nodes ask; add --socket"
    );
    if !options.pids.is_empty() {
        // Someone is at the terminal: say now what is wrong with a pid or with the kernel.
        let probes = config.defaults.probes.min(crate::probes::Level::Waits);
        (options.start_watch)(&options.pids, &Settings { probes, ..config.defaults.clone() })?;
    }
    let socket = options.socket.as_deref().map(socket::server::Listener::bind).transpose()?;
    let shared = Arc::new(Shared {
        start_watch: options.start_watch,
        incidents: incidents::Recorder::start(options.state_dir, config.incident_bytes)?,
        config: Mutex::new(Arc::new(config)),
        claims: Mutex::default(),
        groups: Mutex::default(),
        guests: Mutex::default(),
        metrics: Mutex::default(),
        reporters: Mutex::default(),
        ready: AtomicBool::new(false),
    });
    info!("listening on {}", options.listener.local_addr()?);
    let web = web::serve(options.listener, web_config, shared.clone())?;
    if let Some(socket) = &socket {
        socket.serve(options.allow_users, shared.clone())?;
    }
    jobs::start(options.socket, shared.clone())?;
    let searches = options.pids.is_empty() || options.config_file.is_some();
    let sources = supervisor::Sources {
        config_file: options.config_file,
        flags: options.flags,
        web_config_file: options.web_config_file,
    };
    Supervisor::new(shared, Discovery::new(&options.pids, searches), sources, web)?.run(&signals);
    Ok(())
}

impl Shared {
    fn config(&self) -> Arc<Config> {
        lock(&self.config).clone()
    }

    /// The claims, with the configuration that they follow from.
    fn claims_and_config(&self) -> (Arc<Claims>, Arc<Config>) {
        let claims = lock(&self.claims);
        (claims.clone(), self.config())
    }

    fn set_claims_and_config(&self, new_claims: Arc<Claims>, config: Config) {
        let mut claims = lock(&self.claims);
        (*claims, *lock(&self.config)) = (new_claims, Arc::new(config));
    }

    fn groups(&self) -> Vec<Arc<group::Handle>> {
        lock(&self.groups).clone()
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<std::thread::JoinHandle<()>> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(work)?)
}
