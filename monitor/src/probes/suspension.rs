//! Detaches the uprobes before Ctrl-Z stops the monitor, which cannot enforce a budget if stopped.

use anyhow::{Context, Result};
use signal_hook::iterator::Signals;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Removing a probe from a wedged target can block for ever.
const DEADLINE: Duration = Duration::from_secs(15);

static IS_LISTENING: Mutex<bool> = Mutex::new(false);
static IS_PENDING: AtomicBool = AtomicBool::new(false);
static DELAYS: AtomicUsize = AtomicUsize::new(0);

/// The monitor does not stop while one of these exists.
pub struct Delay(());

impl Delay {
    pub fn new() -> Result<Self> {
        let mut is_listening = super::lock(&IS_LISTENING);
        if !*is_listening {
            listen().context("cannot prepare for Ctrl-Z")?;
            *is_listening = true;
        }
        DELAYS.fetch_add(1, Ordering::SeqCst);
        Ok(Self(()))
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        DELAYS.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Whoever has uprobes should remove them now.
pub fn is_pending() -> bool {
    IS_PENDING.load(Ordering::SeqCst)
}

fn listen() -> std::io::Result<()> {
    let mut signals = Signals::new([libc::SIGTSTP])?;
    std::thread::Builder::new().name("suspension".into()).spawn(move || {
        while signals.forever().next().is_some() {
            IS_PENDING.store(true, Ordering::SeqCst);
            tracing::info!("removing the uprobes, then stopping");
            let deadline = Instant::now() + DEADLINE;
            while DELAYS.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(10));
            }
            // An impatient second Ctrl-Z must not stop it again after `fg`.
            signals.pending().for_each(drop);
            let _ = signal_hook::low_level::raise(libc::SIGSTOP);
            IS_PENDING.store(false, Ordering::SeqCst);
        }
    })?;
    Ok(())
}
