//! One line on a terminal that shows that a command is still at work.

use crate::render::escape::printable;
use crate::render::words;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A shorter wait needs no sign.
const DELAY: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_millis(200);

static LINE: Mutex<Line> = Mutex::new(Line { status: None, is_shown: false, is_ticking: false });

struct Line {
    /// What is under way, and since when.
    status: Option<(String, Instant)>,
    is_shown: bool,
    is_ticking: bool,
}

/// Says what is under way from now on, until `end`.
pub fn set(status: impl Into<String>) {
    if !std::io::stderr().is_terminal() {
        return;
    }
    let mut line = line();
    let since = line.status.as_ref().map_or_else(Instant::now, |it| it.1);
    line.status = Some((status.into(), since));
    if !std::mem::replace(&mut line.is_ticking, true) {
        // Without the thread, there is only no sign of progress.
        let _ = std::thread::Builder::new().name("progress".into()).spawn(tick);
    }
}

pub fn end() {
    let mut line = line();
    line.status = None;
    line.erase();
}

/// Runs `write` with the line off the screen.
pub fn hidden<T>(write: impl FnOnce() -> T) -> T {
    let mut line = line();
    line.erase();
    write()
}

fn tick() {
    loop {
        std::thread::sleep(PERIOD);
        let mut line = line();
        if let Some((status, since)) = line.status.as_ref().filter(|it| it.1.elapsed() >= DELAY) {
            let text = printable(&format!("{}: {status}", words::duration(since.elapsed())));
            // Wrapping is off meanwhile, so that one line erases it all.
            line.is_shown = write!(std::io::stderr(), "\r\x1b[?7l{text}\x1b[K\x1b[?7h").is_ok();
        }
    }
}

fn line() -> MutexGuard<'static, Line> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Line {
    fn erase(&mut self) {
        if std::mem::take(&mut self.is_shown) {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}
