//! Which processes have a pipe, socket or other file open. Only the links in `/proc` are read.

use super::{clock, descriptors, field, table};
use itertools::Itertools;
use monitor_core::Time;
use rustix::fs::{Mode, OFlags, RawDir, readlinkat_raw};
use rustix::io::Errno;
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hasher};
use std::mem::MaybeUninit;
use std::time::Duration;

const EVENTFD: &str = "anon_inode:[eventfd]";
/// A process that forks and exits during a scan hands its descriptors to one that was not listed.
const ROUNDS: usize = 3;

/// One scan of every descriptor on the machine, repeated only on request.
#[derive(Default)]
pub struct OpenFiles(RefCell<Option<Scan>>);

/// A descriptor in some process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub pid: u32,
    /// A live thread, since a first thread that has exited lists no descriptors.
    pub tid: u32,
    pub fd: i32,
}

/// When the latest scan began, and how long it took.
#[derive(Clone, Copy)]
pub struct Listing {
    pub at: Time,
    pub cost: Duration,
    /// No process refused to show its descriptors.
    pub is_complete: bool,
}

struct Scan {
    listing: Listing,
    /// By a digest of what the link says, without a path's folders.
    links: Vec<(u64, Holder)>,
    /// All eventfds have the same link, and differ in their IDs.
    eventfds: OnceCell<HashMap<u64, Vec<Holder>>>,
}

impl OpenFiles {
    pub fn listing(&self) -> Option<Listing> {
        self.0.borrow().as_ref().map(|scan| scan.listing)
    }

    /// Scans again, unless the latest scan began at `time` or later.
    pub fn update(&self, time: Time) -> Listing {
        let mut latest = self.0.borrow_mut();
        latest.take_if(|scan| scan.listing.at < time);
        latest.get_or_insert_with(Scan::new).listing
    }

    /// Those of the latest scan that still have it.
    pub fn holders<'a>(&self, link: &'a str) -> impl Iterator<Item = Holder> + use<'a> {
        let listed = self.0.borrow().as_ref().map(|scan| scan.find(link)).unwrap_or_default();
        listed
            .into_iter()
            .filter(move |it| descriptors::target(it.tid, it.fd).as_deref() == Some(link))
    }

    /// The same for a pipe or FIFO, whose folder may have another path in another mount namespace.
    pub fn holders_of_inode(&self, link: &str, inode: u64) -> impl Iterator<Item = Holder> {
        let listed = self.0.borrow().as_ref().map(|scan| scan.find(link)).unwrap_or_default();
        listed.into_iter().filter(move |it| {
            descriptors::target(it.tid, it.fd).as_deref() == Some(link)
                || descriptors::number(it.tid, it.fd, "ino") == Some(inode)
        })
    }

    pub fn eventfd_holders(&self, id: u64) -> impl Iterator<Item = Holder> + use<> {
        let listed = self.0.borrow().as_ref().and_then(|scan| {
            let with_id = |it: Holder| Some((eventfd_id(it.tid, it.fd)?, it));
            let all = || scan.find(EVENTFD).into_iter().filter_map(with_id).into_group_map();
            scan.eventfds.get_or_init(all).get(&id).cloned()
        });
        listed.into_iter().flatten().filter(move |it| eventfd_id(it.tid, it.fd) == Some(id))
    }
}

/// Linux gives it from 5.2.
pub fn eventfd_id(tid: u32, fd: i32) -> Option<u64> {
    field(&descriptors::info(tid, fd)?, "eventfd-id")?.parse().ok()
}

impl Scan {
    fn new() -> Self {
        let (at, mut links, mut is_complete) = (clock::now(), Vec::new(), true);
        let mut done = BTreeSet::from([std::process::id()]);
        for _ in 0..ROUNDS {
            let new = table::pids().into_iter().filter(|pid| done.insert(*pid)).collect_vec();
            for &pid in &new {
                let mut outcome = read_links(pid, pid, &mut links);
                if outcome == Ok(0)
                    && let Some(tid) = table::tids(pid).into_iter().find(|tid| *tid != pid)
                {
                    outcome = read_links(pid, tid, &mut links);
                }
                is_complete &= outcome != Err(Errno::ACCESS) || !table::is_alive(pid);
            }
            if new.is_empty() {
                break;
            }
        }
        links.sort_unstable();
        Self {
            listing: Listing { at, cost: clock::now() - at, is_complete },
            links,
            eventfds: OnceCell::new(),
        }
    }

    fn find(&self, link: &str) -> Vec<Holder> {
        let key = digest(link);
        let from = &self.links[self.links.partition_point(|(it, _)| *it < key)..];
        from.iter().take_while(|(it, _)| *it == key).map(|(_, holder)| *holder).collect()
    }
}

/// Returns how many there were.
fn read_links(pid: u32, tid: u32, links: &mut Vec<(u64, Holder)>) -> Result<usize, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = rustix::fs::open(format!("/proc/{tid}/fd"), flags, Mode::empty())?;
    let (mut buffer, mut link) = ([MaybeUninit::uninit(); 8192], [MaybeUninit::uninit(); 4096]);
    let (mut entries, before) = (RawDir::new(&folder, &mut buffer), links.len());
    while let Some(entry) = entries.next().transpose()? {
        let Some(fd) = entry.file_name().to_str().ok().and_then(|it| it.parse().ok()) else {
            continue;
        };
        match readlinkat_raw(&folder, entry.file_name(), &mut link) {
            Ok((text, _)) => {
                links.push((digest(&String::from_utf8_lossy(text)), Holder { pid, tid, fd }))
            }
            Err(Errno::ACCESS) => return Err(Errno::ACCESS),
            // It has just been closed.
            Err(_) => {}
        }
    }
    Ok(links.len() - before)
}

fn digest(link: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(link.rsplit('/').next().unwrap_or(link).as_bytes());
    hasher.finish()
}
