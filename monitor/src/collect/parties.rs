//! The processes that could end a wait, and whether each plainly can.

use super::detail::Detail;
use super::look::{Look, PartyState};
use super::sleeps::Sleep;
use super::{activity, endpoints, peers};
use crate::process::address_space::AddressSpace;
use crate::process::memory::Memory;
use crate::process::open_files::{Listing, OpenFiles};
use crate::process::threads::{self, Reading};
use crate::process::{clock, freezer, table};
use itertools::Itertools;
use monitor_core::Time;
use monitor_core::observation::activity::ProcessRef;
use monitor_core::observation::process::Process;
use monitor_core::observation::resource::{Party, Wakers};
use monitor_core::observation::thread::State;
use std::time::Duration;

/// With more that are all asleep, who could end the wait is left unknown.
const MAX_PARTIES: usize = 64;
/// Faults, SIGPIPE, and the two that glibc keeps for itself: no other process sends these to wake one.
const OWN_SIGNALS: [i32; 10] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGPIPE,
    32,
    33,
];
/// How long the list of the processes that map some memory is kept.
const SHARERS_TTL: Duration = Duration::from_secs(60);

struct PartyThread {
    reading: Reading,
    /// When it fell asleep.
    since: Option<Time>,
    is_undated: bool,
}

/// One that can act is enough, so the search ends there.
pub fn wakers(look: &mut Look, pids: impl IntoIterator<Item = u32>, is_complete: bool) -> Wakers {
    let mut parties = Vec::new();
    for pid in pids.into_iter().unique() {
        if parties.len() > MAX_PARTIES {
            break;
        }
        let Some(state) = state(look, pid) else { continue };
        if state.party.acting.is_some() {
            look.recheck_at = look.recheck_at.min(state.acts_until);
            return Wakers::Processes { parties: vec![state.party], is_complete };
        }
        parties.push(state.party);
    }
    match parties.len() {
        1..=MAX_PARTIES => Wakers::Processes { parties, is_complete },
        _ => Wakers::Unknown,
    }
}

/// The same for the processes that `find` gets from a scan of all descriptors. An old scan can show
/// that someone can act. To show that nobody can, it must be later than their last chance to hand a
/// descriptor on. Threads with the same `key` share one call of `find` in a look.
pub fn holders(
    look: &mut Look,
    waiting_since: Time,
    key: String,
    find: impl Fn(&OpenFiles) -> Vec<u32>,
) -> Wakers {
    let search = |look: &mut Look, listing: Listing| {
        let pids = look
            .holders
            .entry((key.clone(), listing.at))
            .or_insert_with(|| find(&look.tools.open_files).into())
            .clone();
        wakers(look, pids.iter().copied(), listing.is_complete)
    };
    let listing = look.tools.open_files.update(Time::ZERO);
    let found = search(look, listing);
    if is_settled(look, &found, listing.at, waiting_since) {
        return found;
    }
    if !may_repeat(look, listing) {
        return Wakers::Unknown;
    }
    let listing = look.tools.open_files.update(look.seen.at);
    search(look, listing)
}

/// The same for the processes that map a file, or the same anonymous memory, as `pid` does.
pub fn sharers(
    look: &mut Look,
    pid: u32,
    file: (u64, u64),
    is_anonymous: bool,
    waiting_since: Time,
) -> Wakers {
    let maps_it = |pid: &u32| {
        let space = AddressSpace::read(Memory { pid: *pid, tid: *pid });
        space
            .is_ok_and(|it| it.mappings.iter().any(|it| it.shared && (it.device, it.inode) == file))
    };
    let parent = table::stat(pid).map(|stat| stat.ppid as u32).filter(maps_it);
    let near = wakers(look, [pid].into_iter().chain(parent), true);
    if near.can_act() {
        return near;
    }
    look.tools
        .sharers
        .retain(|_, (listing, _)| look.seen.at.saturating_sub(listing.at) < SHARERS_TTL);
    if let Some((listing, pids)) = look.tools.sharers.get(&file).cloned() {
        let found = wakers(look, pids, listing.is_complete);
        if is_settled(look, &found, listing.at, waiting_since) {
            return found;
        } else if !may_repeat(look, listing) {
            return Wakers::Unknown;
        }
    }
    // Anonymous memory does not outlive an exec.
    let (at, program) = (clock::now(), table::executable(pid));
    let others = table::pids()
        .into_iter()
        .filter(|it| *it != pid && (!is_anonymous || table::executable(*it) == program));
    let pids = [pid].into_iter().chain(others.filter(maps_it)).collect_vec();
    let listing =
        Listing { at, cost: clock::now() - at, is_complete: rustix::process::geteuid().is_root() };
    look.tools.sharers.insert(file, (listing, pids.clone()));
    wakers(look, pids, listing.is_complete)
}

/// A core does not say which signals its process catches.
pub fn in_core(process: &Process) -> Wakers {
    let process = ProcessRef::Named { pid: process.pid, name: process.name.clone() };
    Wakers::Processes {
        parties: vec![Party { process, has_handler: true, ..Party::default() }],
        is_complete: true,
    }
}

pub fn has_handler(tid: u32) -> bool {
    // A shell catches these two even with no trap set.
    let is_shell =
        table::program(tid).is_some_and(|name| ["sh", "dash", "bash"].contains(&name.as_str()));
    let ignored =
        OWN_SIGNALS.iter().chain(if is_shell { &[libc::SIGINT, libc::SIGCHLD][..] } else { &[] });
    let ignored = ignored.fold(0, |all, signal| all | 1 << (signal - 1));
    table::signals(tid, "SigCgt").is_none_or(|caught| caught & !ignored != 0)
}

fn is_settled(look: &Look, found: &Wakers, listed_at: Time, waiting_since: Time) -> bool {
    let parties = if let Wakers::Processes { parties, .. } = found { &parties[..] } else { &[] };
    let sleeps = parties
        .iter()
        .filter_map(|party| Some(look.parties.get(&party.pid()?)?.as_ref()?.asleep_since));
    found.can_act() || sleeps.chain([waiting_since]).all(|since| since <= listed_at)
}

/// Searches of the whole machine may take only a small share of the time, and a larger one if a user has asked.
fn may_repeat(look: &Look, last: Listing) -> bool {
    let rest = match look.detail {
        Detail::Routine => 200,
        Detail::Locks => 20,
        Detail::AllThreads => 2,
    };
    clock::now() - last.at >= last.cost * rest
}

/// None if it has exited.
fn state(look: &mut Look, pid: u32) -> Option<PartyState> {
    if let Some(known) = look.parties.get(&pid) {
        return known.clone();
    }
    let state = examine(look, pid);
    look.parties.insert(pid, state.clone());
    state
}

fn examine(look: &mut Look, pid: u32) -> Option<PartyState> {
    let seen = look.seen.threads_of(pid).filter_map(|it| {
        let reading = look.reading(it.id)?.clone();
        Some(PartyThread { reading, since: it.asleep_since, is_undated: it.is_undated })
    });
    let mut threads = seen.collect_vec();
    if threads.is_empty() {
        let readings = threads::from_proc(pid).into_iter().filter(|it| it.state != State::Exited);
        let date = |it: Reading| {
            let since = it.last_ran.and_then(|stamp| look.tools.clocks.date(it.cpu, stamp));
            PartyThread { is_undated: since.is_none(), reading: it, since }
        };
        threads = readings.map(date).collect();
    }
    let tid = threads.first()?.reading.id.tid;
    let (now, memory) = (look.seen.at, Memory { pid, tid });
    let mut acting: Option<(Time, &Reading)> = None;
    let live = threads.iter().filter(|it| !it.reading.state.is_suspended());
    // Descriptors cost most to find out about, and are often not needed.
    for thread in live.sorted_by_key(|it| Sleep::of(it.reading.syscall).is_on_descriptors()) {
        let PartyThread { reading, since, is_undated } = thread;
        // An undated sleep does not show that it can act, so the process is followed and timed.
        let overdue_at = if *is_undated { now } else { since.unwrap_or(now) + look.resolve_after };
        let until = if has_way_out(look, memory, reading) { Time::MAX } else { overdue_at };
        if until > acting.map_or(now, |(best, _)| best) {
            acting = Some((until, reading));
        }
        if until == Time::MAX {
            break;
        }
    }
    let acting = acting.filter(|(_, it)| it.state == State::Running || !freezer::is_frozen(tid));

    let was_killed = |child: u32| {
        table::stat(child)
            .is_some_and(|it| it.state == 'Z' && it.exit_code.is_some_and(|code| code & 0x7f != 0))
    };
    let party = Party {
        process: peers::reference(pid),
        acting: acting.map(|(_, reading)| activity::of_reading(memory, reading)),
        acting_thread: acting.filter(|_| threads.len() > 1).map(|(_, reading)| reading.id.tid),
        has_handler: acting.is_none() && has_handler(tid),
        is_fork: acting.is_none() && table::is_fork(pid),
        has_killed_child: acting.is_none() && table::children(pid).into_iter().any(was_killed),
    };
    Some(PartyState {
        party,
        acts_until: acting.map_or(now, |(until, _)| until),
        asleep_since: threads.iter().map(|it| it.since.unwrap_or(now)).max()?,
    })
}

fn has_way_out(look: &mut Look, memory: Memory, reading: &Reading) -> bool {
    let waits_for_lock =
        look.seen.threads.get(&reading.id).is_some_and(|it| it.lock_wait().is_some());
    match Sleep::of(reading.syscall) {
        _ if waits_for_lock => false,
        _ if reading.state == State::Running => true,
        Sleep::Outside => true,
        sleep if sleep.is_on_descriptors() => endpoints::of_sleep(look, memory, sleep)
            .is_some_and(|all| all.iter().all(|it| it.is_outside())),
        _ => false,
    }
}
