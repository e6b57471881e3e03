//! Runs reads of a target on threads that can be abandoned.
//!
//! Such a read can block for ever: on the target's mmap lock, a dead NFS server or a userfaultfd.

use super::deadline::Deadline;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::time::Duration;
use std::{fmt, io, panic, thread};

const DEADLINE: Duration = Duration::from_secs(2);
const MAX_WORKERS: usize = 128;
/// The daemon watches users' jobs from other threads than the scheduler, which they must not blind.
const MAX_ABANDONED_BY_ONE_THREAD: usize = 32;

/// Runs `job`, and gives up on it after two seconds. Until an abandoned job ends, further calls for
/// the same `pid` fail at once, so one wedged target takes one worker.
pub fn guarded<T: Send + 'static>(
    pid: u32,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ReadTimedOut> {
    let worker = pool().take_worker(pid).ok_or(ReadTimedOut)?;
    let (sender, receiver) = mpsc::channel();
    let token = Arc::new(());
    let running = Arc::downgrade(&token);
    let job = Box::new(move || {
        let _token = token;
        let _ = sender.send(panic::catch_unwind(panic::AssertUnwindSafe(job)));
    });
    worker.send(job).map_err(|_| ReadTimedOut)?;
    let deadline = Deadline::new(DEADLINE);
    let mut turns = std::iter::from_fn(|| deadline.next_turn());
    let Some(outcome) = turns.find_map(|turn| receiver.recv_timeout(turn).ok()) else {
        pool().abandoned.push(Abandoned { pid, by: thread::current().id(), worker, running });
        return Err(ReadTimedOut);
    };
    pool().idle.push(worker);
    Ok(outcome.unwrap_or_else(|cause| panic::resume_unwind(cause)))
}

/// Whether a read of this process would fail at once.
pub fn is_blocked(pid: u32) -> bool {
    pool().refuses(pid)
}

/// A read of the target did not return in time.
#[derive(Debug)]
pub struct ReadTimedOut;

impl fmt::Display for ReadTimedOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a read of the process is stuck in the kernel")
    }
}

impl std::error::Error for ReadTimedOut {}

impl From<ReadTimedOut> for io::Error {
    fn from(wedged: ReadTimedOut) -> Self {
        Self::new(io::ErrorKind::TimedOut, wedged)
    }
}

type Job = Box<dyn FnOnce() + Send>;
type Worker = mpsc::Sender<Job>;

struct Pool {
    started: usize,
    idle: Vec<Worker>,
    abandoned: Vec<Abandoned>,
}

struct Abandoned {
    pid: u32,
    by: thread::ThreadId,
    worker: Worker,
    running: Weak<()>,
}

fn pool() -> MutexGuard<'static, Pool> {
    static POOL: Mutex<Pool> =
        Mutex::new(Pool { started: 0, idle: Vec::new(), abandoned: Vec::new() });
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    fn refuses(&mut self, pid: u32) -> bool {
        let recovered = self.abandoned.extract_if(.., |job| job.running.strong_count() == 0);
        self.idle.extend(recovered.map(|job| job.worker));
        let ours = self.abandoned.iter().filter(|job| job.by == thread::current().id());
        self.abandoned.iter().any(|job| job.pid == pid)
            || ours.count() >= MAX_ABANDONED_BY_ONE_THREAD
            || self.abandoned.len() >= MAX_WORKERS
    }

    fn take_worker(&mut self, pid: u32) -> Option<Worker> {
        if self.refuses(pid) {
            return None;
        }
        self.idle.pop().or_else(|| self.start_worker())
    }

    fn start_worker(&mut self) -> Option<Worker> {
        if self.started == MAX_WORKERS {
            return None;
        }
        let (worker, jobs) = mpsc::channel::<Job>();
        let work = move || jobs.into_iter().for_each(|job| job());
        thread::Builder::new().name("target-reader".into()).spawn(work).ok()?;
        self.started += 1;
        Some(worker)
    }
}

#[test]
fn one_thread_that_has_used_up_its_workers_leaves_the_others_theirs() {
    const NO_PID: u32 = 1 << 23;
    let running = Arc::new(());
    let abandon = |index| Abandoned {
        pid: NO_PID + 1 + index as u32,
        by: thread::current().id(),
        worker: mpsc::channel().0,
        running: Arc::downgrade(&running),
    };
    let abandoned = (0..MAX_ABANDONED_BY_ONE_THREAD).map(abandon).collect();
    let mut pool = Pool { started: MAX_ABANDONED_BY_ONE_THREAD, idle: Vec::new(), abandoned };
    assert!(pool.refuses(NO_PID));
    thread::scope(|scope| {
        scope.spawn(|| assert!(!pool.refuses(NO_PID) && pool.refuses(NO_PID + 1)));
    });
    drop(running);
    assert!(!pool.refuses(NO_PID + 1));
}
