//! Alerts straight to Alertmanager, for a site without Prometheus.

mod delivery;
mod schedule;

use super::config::Alertmanager;
use super::{Shared, lock};
use crate::process::clock;
use anyhow::Result;
use delivery::Sender;
use schedule::Schedule;
use std::sync::Arc;
use std::time::SystemTime;

pub(super) struct Notifier {
    shared: Arc<Shared>,
    config: Alertmanager,
    schedule: Schedule,
    senders: Vec<Sender>,
}

impl Notifier {
    pub fn start(shared: Arc<Shared>) -> Result<Self> {
        let config = shared.config().alertmanager.clone();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let senders = senders(&config, &shared)?;
        Ok(Self { shared, config, schedule: Schedule::new(host), senders })
    }

    pub fn update(&mut self) {
        let config = &self.shared.config().alertmanager;
        if *config != self.config {
            match senders(config, &self.shared) {
                Ok(senders) => (self.senders, self.config) = (senders, config.clone()),
                Err(error) => tracing::error!("cannot deliver alerts: {error}"),
            }
        }
        let views = Vec::from_iter(self.shared.groups().iter().map(|group| group.view()));
        let open = views.iter().flat_map(|view| &view.open);
        if let Some(alerts) = self.schedule.update(open, config, clock::now(), SystemTime::now()) {
            self.senders.iter().for_each(|sender| sender.send(alerts.to_string()));
        }
    }
}

fn senders(config: &Alertmanager, shared: &Arc<Shared>) -> Result<Vec<Sender>> {
    let start = |url: &String| {
        let shared = shared.clone();
        Sender::start(url, config.authorities.as_deref(), move |delivered| {
            let mut metrics = lock(&shared.metrics);
            metrics.deliveries += u64::from(delivered);
            metrics.failed_deliveries += u64::from(!delivered);
        })
    };
    config.urls.iter().map(start).collect()
}
