//! A lock's name, and what is said about an unknown holder.

use super::subjects;
use super::types::{Finding, Label};
use monitor_core::observation::ids::LockKind;
use monitor_core::observation::lock::{Clue, WhyUnknown};
use monitor_core::observation::lock_name::{ForeignLock, LibcLock, LoaderLock, LockName};
use monitor_core::observation::ranks::LibraryLock;
use std::collections::HashMap;

pub fn name(name: &LockName) -> String {
    name_as(name, None)
}

/// `noun` takes the place of the lock's kind, in a name that has one.
pub fn name_as(name: &LockName, noun: Option<&str>) -> String {
    let place = match name {
        LockName::Python { kind: LockKind::Gil, .. } => "the GIL".into(),
        LockName::Python { kind: LockKind::ImportLock, name: Some(module), .. } => {
            format!("the import lock of {module}")
        }
        LockName::Python { kind: LockKind::PythonFile, name: Some(file), .. } => {
            format!("the lock of file {file}")
        }
        LockName::Python { name: Some(name), .. } => name.clone(),
        LockName::Python { address, .. } => format!("{address:#x}"),
        LockName::Profile(name) => format!("{name} lock"),
        LockName::Symbol { symbol, offset: 0 } => symbol.clone(),
        LockName::Symbol { symbol, offset } => format!("{symbol}+{offset:#x}"),
        LockName::Loader { lock: Some(LoaderLock::Load), .. } => "loader lock _dl_load_lock".into(),
        LockName::Loader { lock: Some(LoaderLock::LoadWrite), .. } => {
            "loader lock _dl_load_write_lock".into()
        }
        LockName::Loader { lock: Some(LoaderLock::LoadTls), .. } => {
            "loader lock _dl_load_tls_lock".into()
        }
        LockName::Loader { offset, .. } => format!("loader lock _rtld_global+{offset:#x}"),
        LockName::InModule { module, offset, .. } => format!("{module}+{offset:#x}"),
        LockName::Address { address, .. } => format!("{address:#x}"),
        LockName::SharedMemory { offset, file, .. } => {
            format!("at {offset:#x} in {}", file.as_deref().unwrap_or("anonymous shared memory"))
        }
        LockName::Stream(stream) => format!("stdio lock of {stream}"),
        LockName::Libc { lock, address: None } => format!("libc's {} lock", libc_lock(*lock)),
        LockName::Libc { lock, address: Some(address) } => {
            format!("libc's {} lock {address:#x}", libc_lock(*lock))
        }
        LockName::Foreign { lock, name } => return name_as(name, Some(foreign_lock(*lock))),
        LockName::File { kind: LockKind::Flock, path, .. } => format!("flock on {path}"),
        LockName::File { path, range, .. } => match range {
            (0, u64::MAX) => format!("fcntl lock on {path}"),
            (first, u64::MAX) => format!("fcntl lock on {path} from byte {first}"),
            (first, last) => format!("fcntl lock on {path} bytes {first}-{last}"),
        },
        LockName::Withheld => format!("a lock shared with {}", subjects::ANOTHER_USERS),
    };
    let kind = match name {
        LockName::InModule { kind, .. }
        | LockName::Address { kind, .. }
        | LockName::SharedMemory { kind, .. } => Some(kind.word()),
        LockName::Python { kind, name: None, .. } if *kind != LockKind::Gil => python_class(*kind),
        _ => None,
    };
    noun.or(kind).map_or(place.clone(), |noun| format!("{noun} {place}"))
}

/// The name of each of a finding's locks, numbered where different locks have the same.
pub fn names_in(finding: &Finding) -> Vec<String> {
    let labels = || finding.locks.iter().map(|lock| &lock.label);
    let (mut counts, mut numbers) = (HashMap::<_, usize>::new(), HashMap::new());
    for label in labels() {
        numbers.entry((&label.name, &label.id)).or_insert_with(|| {
            *counts.entry(&label.name).and_modify(|count| *count += 1).or_insert(1)
        });
    }
    let name = |label: &Label| match counts[&label.name] {
        1 => label.name.clone(),
        _ => format!("{} #{}", label.name, numbers[&(&label.name, &label.id)]),
    };
    labels().map(name).collect()
}

/// As Python's manual calls it.
pub fn python_class(kind: LockKind) -> Option<&'static str> {
    Some(match kind {
        LockKind::Gil => "Python's global interpreter lock",
        LockKind::PythonLock => "threading.Lock",
        LockKind::PythonRlock => "threading.RLock",
        LockKind::PythonFile => "buffered file's lock",
        LockKind::ImportLock => "import lock",
        LockKind::ProcessLock => "multiprocessing lock",
        _ => return None,
    })
}

pub fn libc_lock(lock: LibcLock) -> &'static str {
    match lock {
        LibcLock::MallocArena => "malloc arena",
        LibcLock::Tzset => "tzset",
        LibcLock::Syslog => "syslog",
        LibcLock::Environment => "environment",
        LibcLock::Random => "random",
        LibcLock::Rwlock => "rwlock",
        LibcLock::Other => "internal",
    }
}

pub fn foreign_lock(lock: ForeignLock) -> &'static str {
    match lock {
        ForeignLock::RustMutex => "Rust mutex",
        ForeignLock::RustRwlock => "Rust rwlock",
        ForeignLock::CppStaticInitialiser => "C++ static initialiser",
        ForeignLock::OpenMp => "OpenMP lock",
        ForeignLock::Mutex => "mutex",
        ForeignLock::Rwlock => "rwlock",
        ForeignLock::MuslMutex => "musl pthread_mutex",
        ForeignLock::Musl => "musl lock",
    }
}

pub fn why_unknown(why: &WhyUnknown) -> String {
    match why {
        WhyUnknown::Readers => "it is held for reading, and an rwlock does not record its readers",
        WhyUnknown::SpinLock => "a spin lock records no owner",
        WhyUnknown::Once => "pthread_once does not record who runs the initialiser",
        WhyUnknown::LibcLock => "libc's own locks record no owner",
        WhyUnknown::ForeignLock => "it is not a glibc lock, so its owner cannot be read",
        WhyUnknown::NoOwner => {
            "its memory names no owner, as if it were elided or initialised again while held"
        }
        WhyUnknown::Corrupt => "its memory is not a valid lock, as if it were overwritten or freed",
        WhyUnknown::OwnerUnreadable => "its owner's ID belongs to a process that cannot be read",
        WhyUnknown::OwnerAmbiguous => "threads in several PID namespaces have its owner's ID",
        WhyUnknown::NotVisible => "no process that can be seen from here holds it",
        WhyUnknown::CopiedByFork => "a thread that fork did not copy must have held it",
        WhyUnknown::NotProcessShared => {
            "it is free, but it lies in shared memory without PTHREAD_PROCESS_SHARED, so an unlock \
             in another process wakes nobody"
        }
        WhyUnknown::NoWithBlock => {
            "a threading.Lock records no owner, and no `with` block shows one"
        }
        WhyUnknown::HolderProcessGone => "it is taken, and no living process has it",
        WhyUnknown::SharersUnclear => "the processes that share it do not show one holder",
        WhyUnknown::Withheld => "another user's process holds it",
    }
    .into()
}

pub fn clue(clue: &Clue) -> String {
    match clue {
        Clue::InGuardedCode => "it is inside the code that this lock guards".into(),
        Clue::InFunction(function) => format!("it is inside {function}"),
        Clue::HasAddress => "the lock's address is in its registers or on its stack".into(),
        Clue::MayHaveAcquired => {
            "it is in a function that uses this lock and calls acquire()".into()
        }
        Clue::Withheld => "there is a sign that only root may see".into(),
    }
}

pub fn library_lock(held: &LibraryLock) -> String {
    let call = held.call.as_deref().map(|it| format!(", in {},", subjects::mpi_call(it)));
    let lock = match &held.lock {
        LockName::Profile(name) => name.clone(),
        other => name(other),
    };
    format!(
        "thread {}{} was last seen holding the library's lock ({lock})",
        held.tid,
        call.unwrap_or_default()
    )
}
