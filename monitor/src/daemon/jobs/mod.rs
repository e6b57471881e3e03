//! Verdicts on whole Slurm jobs, with nobody asking.
//!
//! One thread does it all, so a node never has more than one request to the controller under way.

mod backoff;
mod delivery;
mod episode;
mod episodes;
mod gathering;
mod inquiry;
mod last_look;
mod outbox;
mod signs;

use super::Shared;
use anyhow::Result;
use episodes::Episodes;
use gathering::Gatherer;
use last_look::LastLooks;
use signs::Node;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(400);
const IDLE_PAUSE: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// `socket` is where this daemon listens, and so where the others do.
pub(super) fn start(socket: Option<PathBuf>, shared: Arc<Shared>) -> Result<()> {
    let work = move || {
        let gatherer = Gatherer { socket: socket.as_deref(), shared: &shared };
        while catch_unwind(AssertUnwindSafe(|| run(&gatherer))).is_err() {
            tracing::error!("cannot follow jobs, and will try again: internal error");
            sleep(RETRY_AFTER);
        }
    };
    super::spawn("jobs", work).map(drop)
}

fn run(gatherer: &Gatherer) -> ! {
    let shared = gatherer.shared;
    let (mut episodes, mut last_looks) = (Episodes::restore(shared), LastLooks::default());
    let mut node = Node::default();
    loop {
        let config = shared.config();
        if !config.jobs.gather || !shared.ready.load(Ordering::Relaxed) {
            sleep(if config.jobs.gather { PAUSE } else { IDLE_PAUSE });
            continue;
        }
        node.refresh(shared);
        episodes.review(&node);
        // Each of these can take long, and the next must not act on what was true before it.
        let has_worked = episodes.deliver_one()
            || episodes.gather_one(&node, gatherer)
            || last_looks.take_one(&node, gatherer, |job| episodes.has_hang(job));
        sleep(if has_worked || node.has_jobs() { PAUSE } else { IDLE_PAUSE });
    }
}
