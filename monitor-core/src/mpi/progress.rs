//! Decides from samples and probes whether one rank gets anywhere.
//!
//! A stack cannot tell a hung rank from a healthy one. A rank counts as quiet only while a probe
//! stands where each of its blocking calls would return, and, if some thread is free to make other
//! calls, on every poll and communication function that the program uses.

use super::calls;
use super::standard::POLLS;
use crate::Time;
use crate::observation::Observation;
use crate::observation::ids::ThreadId;
use crate::observation::ranks::{Awaited, Position, RankSample, ThreadSample};
use crate::observation::stack::Stack;
use crate::observation::thread::{State, Thread};
use crate::plan::WantedProbes;
use crate::report::job::{RankCause, RankState, RankThread, Step};
use itertools::Itertools;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// How many samples tell a thread that computes from one that polls.
pub const WARM_UP: usize = 12;
/// More I/O than a waiting rank's heartbeats and log lines come to.
const BULK_BYTES: u64 = 256 << 10;
/// For how long after the first sample a verdict waits for the peers to be read. It is less than
/// any command waits beyond the stall, so that slow readings cannot cost the verdict.
const PEERS_ALLOWANCE: Duration = Duration::from_secs(11);

/// One attempt to show that a rank is stalled. It ends when the rank proves not to be.
#[derive(Default)]
pub struct StallCheck {
    pub state: RankState,
    pub wanted: WantedProbes,
    pub samples: usize,
    began: Option<Time>,
    quiet: Duration,
    quiet_since: Option<Time>,
    threads: BTreeMap<u32, ThreadTrack>,
    first_counts: Option<(u64, u64)>,
    /// The count of polls, and when it last rose.
    polls: (u64, Option<Time>),
    last_poll: usize,
    /// A deadlock or an abandoned lock in the rank's process.
    lock_finding: Option<RankCause>,
}

#[derive(Default)]
struct ThreadTrack {
    latest: Thread,
    position: Option<Position>,
    returns_to: Option<(u64, u64)>,
    /// The stack that best shows what it does.
    shown: Option<(Arc<Stack>, Option<String>)>,
    /// For the latest samples, the registers of those that found it at work.
    work: VecDeque<Option<u64>>,
    /// It has run outside a blocking call, or will, so it may make calls that no sample sees.
    may_call_unseen: bool,
    /// When it was last seen so. One that has slept for a whole stall since then is blocked.
    last_free: Time,
    polled: bool,
    awaited: Option<Awaited>,
    is_unread: bool,
}

impl StallCheck {
    pub fn advance(
        &mut self,
        sample: &RankSample,
        seen: &Observation,
        lock_finding: Option<RankCause>,
        stall: Duration,
    ) {
        self.samples += 1;
        let thread =
            |it: &ThreadSample| seen.threads.get(&ThreadId { pid: sample.pid, tid: it.tid });
        let threads = BTreeMap::from_iter(
            sample.threads.iter().filter_map(|it| Some((it.tid, (it, thread(it)?)))),
        );
        let all = |state| threads.values().all(|(_, thread)| thread.state == state);
        let halted = match () {
            () if sample.debugged => Some(RankState::Debugged),
            () if all(State::Frozen) => Some(RankState::Frozen),
            () if all(State::Stopped) => Some(RankState::Stopped),
            () => None,
        };
        self.threads.retain(|tid, _| threads.contains_key(tid));
        let mut moved = sample.probes.advanced;
        for (tid, (sample, thread)) in &threads {
            moved |= self.threads.entry(*tid).or_default().advance(sample, thread, seen.at, stall);
        }
        let (io, children) =
            *self.first_counts.get_or_insert((sample.io_bytes, sample.children_work));
        let allowance =
            if self.threads.values().any(ThreadTrack::is_in_file_call) { 0 } else { BULK_BYTES };
        moved |= sample.io_bytes.saturating_sub(io) > allowance && self.is_in_mpi();
        // Probes that were placed again count from zero.
        if sample.probes.armed_at.is_some() && sample.probes.polls < self.polls.0 {
            self.polls.0 = 0;
        }
        if sample.probes.polls > self.polls.0 {
            (self.polls, self.last_poll) =
                ((sample.probes.polls, Some(seen.at)), sample.probes.last_poll);
        }
        self.lock_finding = lock_finding;

        let polls = self.polls.0 > 1 && self.polls.1.is_some_and(|at| seen.at - at < stall / 2);
        let may_call_unseen = self.threads.values().any(|track| track.may_call_unseen);
        let own = || self.threads.values().filter(|track| track.is_own());
        let unclear = self.threads.values().any(ThreadTrack::is_unclear) || own().next().is_none();
        let is_unprobed_poller = sample.probes.armed_at.is_none() && own().any(|it| it.polled);
        let state = match halted {
            Some(state) => state,
            None if moved => RankState::Progressing,
            None if own().any(ThreadTrack::computes) => RankState::Computing,
            None if sample.children_work != children && !self.is_in_mpi() => RankState::Computing,
            None if unclear || sample.probes.failed => RankState::Unknown,
            None if polls || is_unprobed_poller => RankState::Polling,
            None if own().any(|track| track.returns_to.is_some()) => RankState::Waiting,
            None if self.lock_finding.is_some() || !may_call_unseen => RankState::Blocked,
            None => RankState::Sleeping,
        };
        let wanted = WantedProbes {
            returns: own().filter_map(|track| Some(track.returns_to?.0)).collect(),
            all_calls: may_call_unseen && self.samples >= WARM_UP,
        };
        let is_probed = wanted == self.wanted
            && (wanted.all_calls || !may_call_unseen)
            && sample.probes.armed_at.is_some_and(|armed| armed <= seen.at);
        let covered_since = match state {
            RankState::Stopped => Some(Time::ZERO),
            RankState::Blocked if !may_call_unseen => Some(Time::ZERO),
            // Probes that were placed again between two samples may have missed a call.
            _ => sample
                .probes
                .armed_at
                .filter(|_| is_probed && (state.waits_in_mpi() || state == RankState::Blocked)),
        };
        let since = self.quiet_since.filter(|_| state == self.state).unwrap_or(seen.at);
        self.quiet_since = covered_since.map(|covered| covered.max(since));
        self.quiet = self.quiet_since.map_or(Duration::ZERO, |since| seen.at - since);
        // A verdict is given once, so it waits for the peers, whatever stall the asker has chosen.
        let may_wait = seen.at.saturating_sub(*self.began.get_or_insert(seen.at)) < PEERS_ALLOWANCE;
        if may_wait
            && state == RankState::Waiting
            && self.threads.values().any(|track| track.is_unread)
        {
            self.quiet = Duration::ZERO;
        }
        self.wanted = if halted.is_some() { WantedProbes::default() } else { wanted };
        self.state = state;
    }

    pub fn quiet(&self) -> Duration {
        self.quiet
    }

    pub fn is_inferred(&self) -> bool {
        let hosts = |it: &ThreadTrack| {
            matches!(it.position, Some(Position::Blocking { hosting: true, .. }))
        };
        self.state == RankState::Polling
            || self.state == RankState::Blocked && self.lock_finding.is_none()
            || self.threads.values().any(hosts)
    }

    /// Why it is not in MPI.
    pub fn cause(&self) -> Option<RankCause> {
        match self.state {
            RankState::Blocked if self.lock_finding.is_some() => self.lock_finding.clone(),
            RankState::Blocked | RankState::Stopped | RankState::Debugged | RankState::Frozen => {
                let doing = self.relevant().find_map(|track| track.latest.doing.as_ref())?;
                Some(RankCause::Activity(doing.clone()))
            }
            _ => None,
        }
    }

    pub fn describe(&self, preloaded: &[String]) -> Vec<RankThread> {
        let is_threaded = self.relevant().count() > 1;
        let describe = |track: &ThreadTrack| {
            let (stack, mut call) = track.shown.clone()?;
            let mut path = calls::path(&stack, preloaded);
            // A loop that sleeps between its polls is hardly ever sampled in one.
            if self.state == RankState::Polling && call.is_none() {
                call = POLLS.get(self.last_poll).map(|(name, _)| name.to_string());
                path.splice(..0, call.clone().map(|function| Step { function, ..Step::default() }));
            }
            let doing = track.latest.doing.clone().filter(|_| is_threaded);
            let thread =
                RankThread { tid: track.latest.id.tid, call, path, doing, ..RankThread::default() };
            // Only a probe that has not fired shows that the reading is of the present call.
            let awaited = track.awaited.clone().filter(|_| self.quiet_since.is_some());
            Some(thread.awaiting(awaited.unwrap_or_default()))
        };
        self.relevant().filter_map(describe).collect()
    }

    /// The threads that explain the state: the first of these kinds that there is.
    fn relevant(&self) -> impl Iterator<Item = &ThreadTrack> {
        let kinds: [fn(&ThreadTrack) -> bool; 5] = [
            ThreadTrack::computes,
            |track| track.returns_to.is_some() || track.polled,
            |track| track.latest.lock_wait().is_some(),
            |track| track.latest.doing.as_ref().is_some_and(|doing| !doing.is_idle()),
            |_| true,
        ];
        let own = self.threads.values().filter(|track| track.is_own());
        let kind = kinds.into_iter().find(|kind| own.clone().any(kind));
        own.filter(move |track| kind.is_some_and(|kind| kind(track)))
    }

    fn is_in_mpi(&self) -> bool {
        self.threads.values().any(|track| track.returns_to.is_some() || track.polled)
    }
}

impl ThreadTrack {
    /// Returns whether the thread has provably got further in MPI.
    fn advance(&mut self, sample: &ThreadSample, thread: &Thread, now: Time, stall: Time) -> bool {
        let earlier = std::mem::replace(&mut self.latest, thread.clone());
        let Some(stack) = thread.stack.as_ref().filter(|_| sample.position != Position::Unclear)
        else {
            return false;
        };
        let (call, runs_own_code) = match &sample.position {
            Position::Blocking { call, hosting, .. } => (Some(call.clone()), *hosting),
            Position::Polling(call) => (Some(call.clone()), false),
            other => (None, *other == Position::Outside),
        };
        let is_running = thread.state == State::Running && thread.wait.is_none();
        let works = runs_own_code
            && is_running
            && !sample.pausing
            && !calls::is_resting(stack)
            && !self.is_beside_poll(stack);
        // A poller that has had no CPU since would be counted at one place over and over.
        if !(self.polled && is_running && thread.is_still(&earlier)) {
            self.work.push_front(works.then_some(sample.registers));
            self.work.truncate(WARM_UP);
        }

        let has_run = self.position.is_some() && !thread.is_still(&earlier);
        let is_timed = calls::is_timed(stack) || thread.lock_wait().is_some_and(|it| it.timed);
        let polls = matches!(sample.position, Position::Polling(_));
        let is_free = sample.position == Position::Outside && (has_run || is_running || is_timed);
        if polls || is_free || has_run {
            self.last_free = now;
        }
        let was_free = self.may_call_unseen && now.saturating_sub(self.last_free) < stall;
        self.may_call_unseen = sample.returns_to.is_none() && (was_free || polls || is_free);
        self.polled |= polls;
        let is_poll = call.as_deref().is_some_and(|call| POLLS.iter().any(|it| it.0 == call));
        if is_poll
            || !self.polled
            || sample.returns_to.is_some()
            || self.shown.is_none()
            || self.computes() && works
        {
            self.shown = Some((stack.clone(), call));
        }
        let returned = self.returns_to.is_some() && self.returns_to != sample.returns_to;
        (self.position, self.returns_to) = (Some(sample.position.clone()), sample.returns_to);
        (self.awaited, self.is_unread) = (sample.awaited.clone(), sample.is_unread);
        returned || has_run && self.is_in_file_call() && calls::is_moving_data(stack)
    }

    /// A sample that falls due while a probe has the thread lands just after the call.
    fn is_beside_poll(&self, stack: &Stack) -> bool {
        const NEAR: u64 = 32;
        let poll = self.shown.iter().filter(|(_, call)| self.polled && call.is_some());
        let mut callers = poll.flat_map(|(stack, _)| &stack.frames);
        // Or in the nameless page where the kernel steps the probed instruction.
        let is_stepped = stack.frames.first().is_some_and(|frame| frame.module.is_none());
        stack.frames.get(usize::from(is_stepped)).is_some_and(|here| {
            callers.any(|it| it.module == here.module && it.offset.abs_diff(here.offset) <= NEAR)
        })
    }

    fn computes(&self) -> bool {
        let at_work = self.work.iter().flatten();
        // Inside a call or between polls, registers that come round again are those of a spin loop.
        let fresh = match self.returns_to.is_some() || self.polled {
            true => at_work.counts().into_values().filter(|count| *count == 1).count(),
            false => at_work.count(),
        };
        self.work.len() == WARM_UP && fresh * 3 > WARM_UP
    }

    fn is_in_file_call(&self) -> bool {
        matches!(&self.position, Some(Position::Blocking { call, .. }) if call.starts_with("MPI_File_"))
    }

    fn is_own(&self) -> bool {
        self.position.as_ref().is_some_and(|position| *position != Position::Background)
    }

    fn is_unclear(&self) -> bool {
        self.position.is_none()
    }
}

#[test]
fn a_thread_that_ran_and_then_slept_for_a_whole_stall_makes_no_unseen_call() {
    let sample = ThreadSample {
        tid: 1,
        position: Position::Outside,
        returns_to: None,
        registers: 0,
        pausing: false,
        awaited: None,
        is_unread: false,
    };
    let stack = Some(crate::scene::stack(&["@open64", "read_input"]).into());
    let asleep = Thread { state: State::Sleeping, progress: Some(1), stack, ..Thread::default() };
    let running = Thread { state: State::Running, progress: Some(0), ..asleep.clone() };
    let mut track = ThreadTrack::default();
    let seen = [(0, &running), (1, &asleep), (9, &asleep), (12, &asleep)].map(|(at, thread)| {
        track.advance(&sample, thread, Time::from_secs(at), Time::from_secs(10));
        track.may_call_unseen
    });
    assert_eq!(seen, [true, true, true, false]);
}

#[test]
fn the_time_without_progress_counts_from_when_the_probes_were_last_placed() {
    let position = Position::Blocking { call: "MPI_Recv".into(), caller: 1, hosting: false };
    let (tid, returns_to, awaited) = (1, Some((8, 16)), None);
    let waiting = ThreadSample {
        tid,
        position,
        returns_to,
        registers: 0,
        pausing: false,
        awaited,
        is_unread: false,
    };
    let (id, stack) =
        (ThreadId { pid: 1, tid }, Some(crate::scene::stack(&["MPI_Recv", "main"]).into()));
    let thread = Thread { id, state: State::Running, stack, ..Thread::default() };
    let mut sample = RankSample { pid: 1, threads: vec![waiting], ..RankSample::default() };
    let mut seen = Observation { threads: [(id, thread)].into(), ..Observation::default() };
    let mut check = StallCheck::default();
    let quiet = [(1, 1), (2, 1), (10, 1), (20, 18)].map(|(at, armed_at)| {
        (seen.at, sample.probes.armed_at) = (Time::from_secs(at), Some(Time::from_secs(armed_at)));
        check.advance(&sample, &seen, None, Duration::from_secs(300));
        check.quiet().as_secs()
    });
    assert_eq!(quiet, [0, 0, 8, 2]);
}
