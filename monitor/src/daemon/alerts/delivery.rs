//! Posts alerts to one Alertmanager, on a thread that nothing waits for.

use crate::daemon::{cryptography, spawn};
use crate::render::escape::printable;
use anyhow::Result;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

const DEADLINE: Duration = Duration::from_secs(5);
/// The seconds between attempts. If all fail, the alerts go out with the next periodic resend.
const BACKOFF: [u64; 4] = [1, 2, 4, 8];

/// Its thread ends when it is dropped.
pub struct Sender(mpsc::Sender<String>);

impl Sender {
    /// `count` is told how each attempt went.
    pub fn start(
        url: &str,
        authorities: Option<&[u8]>,
        count: impl Fn(bool) + Send + 'static,
    ) -> Result<Self> {
        let roots = authorities.map_or(RootCerts::WebPki, |pem| {
            RootCerts::from(parse_pem(pem).filter_map(|item| match item {
                Ok(PemItem::Certificate(certificate)) => Some(certificate),
                _ => None,
            }))
        });
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(cryptography());
        let config = Agent::config_builder().timeout_global(Some(DEADLINE)).max_redirects(0);
        let config = config.proxy(None).tls_config(tls.root_certs(roots).build());
        let (agent, url) = (Agent::from(config.build()), format!("{url}/api/v2/alerts"));
        let post = move |alerts: &str| {
            let outcome = agent.post(&url).content_type("application/json").send(alerts);
            let outcome = outcome.map_err(|error| error.to_string()).and_then(|response| {
                response.status().is_success().then_some(()).ok_or(response.status().to_string())
            });
            if let Err(error) = &outcome {
                // What comes before the @ is a password.
                let place = url.rsplit('@').next().unwrap_or_default();
                tracing::warn!("cannot deliver alerts to {place}: {}", printable(error));
            }
            count(outcome.is_ok());
            outcome.is_ok()
        };
        let (sender, receiver) = mpsc::channel();
        spawn("alertmanager", move || deliver(&receiver, post))?;
        Ok(Self(sender))
    }

    /// `alerts` is the whole state, so it replaces any that has not been delivered.
    pub fn send(&self, alerts: String) {
        let _ = self.0.send(alerts);
    }
}

fn deliver(queue: &Receiver<String>, post: impl Fn(&str) -> bool) {
    while let Ok(mut alerts) = queue.recv() {
        let mut pauses = BACKOFF.into_iter().map(Duration::from_secs);
        loop {
            alerts = queue.try_iter().last().unwrap_or(alerts);
            let delivered = post(&alerts);
            let Some(pause) = pauses.next().filter(|_| !delivered) else { break };
            match queue.recv_timeout(pause) {
                Ok(newer) => alerts = newer,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}
