//! `monitor daemon`

use super::Outcome;
use super::flags::{Analysis, Probing};
use super::output::print;
use crate::daemon::config::{Config, Settings};
use crate::daemon::{self, incidents, socket, web};
use crate::probes;
use anyhow::ensure;
use std::path::PathBuf;
use std::time::Duration;

const SAMPLE_GAP: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Arguments {
    /// Targets and their settings; read again on SIGHUP
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the configuration files, and exit
    #[arg(long)]
    check_config: bool,
    /// A process to watch, with its future children; may be repeated. Without --config, nothing
    /// else is watched
    #[arg(long, short, value_delimiter = ',')]
    pid: Vec<u32>,
    /// Where to keep incidents [default: /var/lib/lockmon; none with --pid]
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
    /// Where to serve inspect and top [default: /run/lockmon/socket; none with --pid]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Let every user ask through the socket about their own processes
    #[arg(long)]
    allow_users: bool,
    /// Where to serve /metrics
    #[arg(long = "web.listen-address", default_value = "127.0.0.1:10147", value_name = "ADDRESS")]
    listen_address: String,
    /// TLS and basic authentication, in the format that Prometheus exporters share
    #[arg(long = "web.config.file", value_name = "FILE")]
    web_config_file: Option<PathBuf>,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    analysis: Analysis,
}

pub fn run(arguments: Arguments) -> Outcome {
    let Arguments { probing, analysis, pid: pids, .. } = arguments;
    let flags = probing.overrides(&analysis);
    analysis.check_profiles()?;
    if arguments.check_config {
        Config::load(arguments.config.as_deref(), &flags)?;
        web::Security::load(arguments.web_config_file.as_deref())?;
        return print("The configuration is valid.\n").map(|()| false);
    }
    let usual = |path: &str| pids.is_empty().then(|| PathBuf::from(path));
    let socket = arguments.socket.or(usual(socket::DEFAULT_PATH));
    ensure!(
        socket.is_some() || !arguments.allow_users,
        "--allow-users needs a socket; add --socket"
    );
    let start_watch = move |pids: &[u32], settings: &Settings| {
        let probes = probes::Options {
            level: settings.probes,
            wait_source: probing.wait_source,
            follow_forks: settings.follow_forks,
            budget: settings.budget,
            wait_budget: settings.wait_budget,
            sample_gap: SAMPLE_GAP,
            small_maps: settings.probes <= probes::Level::Waits,
        };
        analysis.with(settings).watch(pids, probes, &settings.suppress)
    };
    let options = daemon::Options {
        config_file: arguments.config,
        flags,
        listener: web::bind(&arguments.listen_address)?,
        web_config_file: arguments.web_config_file,
        state_dir: arguments.state_dir.or(usual(incidents::DEFAULT_FOLDER)),
        socket,
        allow_users: arguments.allow_users,
        pids,
        start_watch: Box::new(start_watch),
    };
    daemon::run(options).map(|()| false)
}
