//! The thread that observes one subject, and sends pictures of it.

use super::live::Live;
use super::node::Node;
use super::process_scan::ProcessScan;
use super::{Access, Depth, Source};
use crate::probes::Level;
use crate::process::table;
use crate::top::picture::{Halt, Picture};
use crate::top::subject::Subject;
use anyhow::{Context, Result, ensure};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

/// Between two looks, unless a look takes longer than that.
const PAUSE: Duration = Duration::from_millis(100);

/// Dropping it ends the thread, without waiting for a look that may be stuck.
pub struct Worker(Sender<Order>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    ToggleDeep,
    Zero,
}

pub enum Update {
    Picture(Box<Picture>),
    Message(String),
    /// Nothing follows these two.
    Failed(anyhow::Error),
    Panicked,
}

struct Task<F> {
    access: Arc<dyn Access>,
    subject: Subject,
    delay: Duration,
    send: F,
}

impl Worker {
    pub fn start(
        access: Arc<dyn Access>,
        subject: Subject,
        delay: Duration,
        send: impl Fn(Update) + Send + 'static,
    ) -> Result<Self> {
        let (sender, orders) = mpsc::channel();
        let task = Task { access, subject, delay, send };
        let work = move || match catch_unwind(AssertUnwindSafe(|| task.run(&orders))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => (task.send)(Update::Failed(error)),
            Err(_) => (task.send)(Update::Panicked),
        };
        let thread = std::thread::Builder::new().name("observer".into()).spawn(work);
        thread.context("cannot start a thread; raise `ulimit -u`")?;
        Ok(Self(sender))
    }

    /// False if the thread has ended.
    pub fn order(&self, order: Order) -> bool {
        self.0.send(order).is_ok()
    }
}

impl<F: Fn(Update)> Task<F> {
    fn run(&self, orders: &Receiver<Order>) -> Result<()> {
        let mut source = self.open(Depth::AsAsked)?;
        let mut due = Instant::now();
        loop {
            let began = Instant::now();
            if source.poll()? || began >= due {
                due = began + self.delay;
                let picture = source.picture()?;
                let is_last = matches!(picture.halt, Some(Halt::Exited));
                (self.send)(Update::Picture(picture.into()));
                if is_last {
                    return Ok(());
                }
            }
            let rest = PAUSE.min(due.saturating_duration_since(Instant::now()));
            let outcome = match orders.recv_timeout(rest.max(began.elapsed())) {
                Ok(Order::ToggleDeep) => self.toggle_deep(&mut source),
                Ok(Order::Zero) => zero(&mut *source),
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            let message = outcome.map_or_else(|error| format!("{error:#}"), String::from);
            (self.send)(Update::Message(message));
            due = Instant::now();
        }
    }

    fn open(&self, depth: Depth) -> Result<Box<dyn Source>> {
        if self.subject == Subject::Node {
            return Ok(Box::new(Node::new(self.access.clone())));
        }
        let (mut process_scan, mut notes) = (ProcessScan::default(), Vec::new());
        let pids = process_scan.members(&self.subject);
        ensure!(!pids.is_empty(), "{} has no process left on this node", self.subject.words());
        if depth != Depth::Deep
            && let Some(remote) = self.access.daemon(&pids, &mut notes)?
        {
            return Ok(Box::new(remote.of(&self.subject)));
        }
        // Starting fails if one of these is missing, and returns once their uprobes are in place.
        let awaited = match (&self.subject, depth) {
            (Subject::Processes { pids, .. }, Depth::AsAsked) => pids.clone(),
            (_, Depth::AsAsked) => Vec::new(),
            _ => pids.iter().copied().filter(|pid| table::is_alive(*pid)).collect(),
        };
        let (session, level) = self.access.watch(&awaited, depth)?;
        let mut live = Live::new(session, level, self.subject.clone(), process_scan, notes);
        live.add(pids);
        ensure!(live.has_processes(), "cannot read {}; run as root", self.subject.words());
        Ok(Box::new(live))
    }

    /// Each level loads its own programs, so this starts a new watch.
    fn toggle_deep(&self, source: &mut Box<dyn Source>) -> Result<&'static str> {
        let was_deep = source.live().is_some_and(|live| live.level == Level::Deep);
        let next = self.open(if was_deep { Depth::Shallow } else { Depth::Deep });
        let mut next = next.context("deep tracing is as it was")?;
        if let (Some(new), Some(old)) = (next.live(), source.live()) {
            new.take_over(old);
        }
        *source = next;
        Ok(match was_deep {
            true => "Deep tracing is off.",
            false => "Deep tracing is on. It sees the locks that are taken from now on.",
        })
    }
}

fn zero(source: &mut dyn Source) -> Result<&'static str> {
    source.live().context("The daemon's figures always cover the last minute.")?.zero();
    Ok("The figures start again from now.")
}
