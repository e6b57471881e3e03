//! Replaces the words of a sentence, a path or a command line.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

/// The words of the monitor's sentences and of its JSON, in lower case. The build lists them.
static OWN_WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    include_str!(concat!(env!("OUT_DIR"), "/words.txt"))
        .lines()
        .chain(SYSTEM_WORDS.split_whitespace())
        .collect()
});
/// What lies below these is the same on any machine.
const SYSTEM_FOLDERS: [&str; 11] = [
    "/usr/",
    "/lib/",
    "/lib64/",
    "/bin/",
    "/sbin/",
    "/etc/",
    "/proc/",
    "/sys/",
    "/dev/null",
    "/dev/zero",
    "/dev/pts/",
];
/// These names of folders, programs and file types say nothing about a site.
const COMMON: &str = "home tmp var run opt dev shm mnt scratch spool log lib src build slurm munge sh bash dash sleep \
    python python3 c h cc cpp hpp f f90 rs py pyx so txt fifo lock sock socket deleted mainthread thread lambda module";
/// Of glibc's complaints, the system's errors and the signals' names.
const SYSTEM_WORDS: &str = "double free corruption corrupted prev prev_size fasttop fastbin fastbins top invalid pointer next chunk \
    malloc realloc munmap_chunk tcache detected unsorted unaligned linked smashing buffer overflow terminated fatal error vs \
    consolidating such directory denied entity unnamed parse sigquit sigabrt sigsegv sigbus sigfpe sigill sigtrap sigsys sigxcpu sigxfsz";
const RUNTIMES: [&str; 8] = [
    "libstdc++.so",
    "libc++.so",
    "libgcc_s.so",
    "libgomp.so",
    "libomp.so",
    "libgfortran.so",
    "libc.so",
    "libm.so",
];
const CHILD: &str = "its child `";

#[derive(Default)]
pub struct Names {
    kept: HashSet<String>,
    /// Hosts and addresses, which are replaced whole.
    hosts: HashMap<String, String>,
    words: HashMap<String, String>,
}

impl Names {
    pub fn keep(&mut self, name: &str) {
        self.kept.extend(name.split(|it| !is_in_word(it)).map(String::from));
    }

    pub fn add_host(&mut self, name: &str) {
        if let Some(name) = name.split(":/").next().filter(|it| !it.is_empty()) {
            self.host(name, "host");
        }
    }

    fn host(&mut self, name: &str, prefix: &str) -> String {
        let next = self.hosts.len() + 1;
        self.hosts.entry(name.into()).or_insert_with(|| format!("{prefix}{next}")).clone()
    }

    pub fn sentence(&mut self, text: &str) -> String {
        if let Some((before, rest)) = text.split_once(CHILD)
            && let Some((command, after)) = rest.rsplit_once('`')
        {
            return format!(
                "{}{CHILD}{}`{}",
                self.sentence(before),
                self.command(command),
                self.sentence(after)
            );
        }
        let tokens = text.split_inclusive([' ', ',', ';', '(', ')', '`', '"', '\'']);
        let mut rest = text;
        let replaced = tokens.map(|token| {
            rest = &rest[token.len()..];
            let bare = token.trim_end_matches([' ', ',', ';', '(', ')', '`', '"', '\'', '.', ':']);
            // A program may be called by one of the monitor's own words, as in "reader (4117)".
            let has_pid = rest.strip_prefix('(').is_some_and(|it| {
                it.trim_start_matches("pid ").starts_with(|it: char| it.is_ascii_digit())
            });
            let program = self.words.get(bare).filter(|_| has_pid).cloned();
            program.unwrap_or_else(|| self.token(bare)) + &token[bare.len()..]
        });
        replaced.collect()
    }

    fn token(&mut self, token: &str) -> String {
        let socket = token.parse::<SocketAddr>().ok();
        match (socket.map(|it| it.ip()).or(token.parse::<IpAddr>().ok()), token.find('/')) {
            (Some(address), _) if address.is_loopback() => token.into(),
            (Some(address), _) => {
                self.host(&address.to_string(), "address")
                    + &socket.map(|it| format!(":{}", it.port())).unwrap_or_default()
            }
            _ if is_runtime(token) => token.into(),
            _ if let Some(host) = self.hosts.get(token) => host.clone(),
            // As in "filer:/export".
            (_, Some(at @ 1..)) if token[..at].ends_with(':') => {
                self.host(&token[..at - 1], "host") + ":" + &self.path(&token[at..])
            }
            (_, Some(_)) if token != "I/O" => self.path(token),
            _ if token.contains('@')
                || token.split('.').filter(|it| it.parse::<u8>().is_ok()).count() > 3 =>
            {
                self.host(token, "host")
            }
            _ => self.words(token, |names, word| {
                is_quantity(word) || names.kept.contains(word) || is_own(word)
            }),
        }
    }

    pub fn path(&mut self, path: &str) -> String {
        if SYSTEM_FOLDERS.iter().any(|it| path.starts_with(it)) && !path.contains("/../")
            || path.starts_with("<frozen ")
        {
            return path.into();
        }
        let system = python_library_part(path).unwrap_or_default();
        self.words(&path[..path.len() - system.len()], |_, word| is_common(word)) + system
    }

    /// The name of a process. Only those of well-known programs stay.
    pub fn program(&mut self, name: &str) -> String {
        self.words(name, |_, word| is_common(word) || is_daemon(word))
    }

    pub fn thread(&mut self, name: &str) -> String {
        self.words(name, |names, word| {
            is_common(word) || is_daemon(word) || is_quantity(word) || names.kept.contains(word)
        })
    }

    pub fn module(&mut self, name: &str) -> String {
        if is_runtime(name) {
            name.into()
        } else {
            self.words(name, |_, word| is_common(word) || is_daemon(word) || is_quantity(word))
        }
    }

    /// An assertion is "program: file:line: function: Assertion `...' failed.", of which the end is code.
    pub fn abort_message(&mut self, text: &str) -> String {
        match text.splitn(3, ": ").collect::<Vec<_>>()[..] {
            [program, place, code]
                if code.contains("Assertion `")
                    && let Some((file, line)) = place.rsplit_once(':')
                    && is_quantity(line) =>
            {
                format!("{}: {}:{line}: {code}", self.program(program), self.path(file))
            }
            _ => self.sentence(text),
        }
    }

    pub fn command(&mut self, line: &str) -> String {
        let (program, arguments) = line.split_at(line.find(' ').unwrap_or(line.len()));
        let program =
            if program.contains('/') { self.path(program) } else { self.program(program) };
        program + &self.words(arguments, |_, _| false)
    }

    /// Made of hexadecimal numbers, or else a job's. That of an MPI hang starts with its user's ID.
    pub fn identity(&mut self, id: &str) -> String {
        let is_number = |word: &str| {
            word.contains(|it: char| it.is_ascii_digit())
                && word.chars().skip(1).all(|it| it.is_ascii_hexdigit() || it == 'T' || it == 'Z')
        };
        match id.contains("mpi") {
            true => self.words(id, |_, word| is_own(word)),
            false => self.words(id, |_, word| is_number(word) || is_own(word)),
        }
    }

    fn words(&mut self, text: &str, stays: impl Fn(&Self, &str) -> bool) -> String {
        let mut replaced = String::new();
        for piece in text.split_inclusive(|it| !is_in_word(it)) {
            let word = piece.trim_end_matches(|it| !is_in_word(it));
            let next = self.words.len() + 1;
            replaced += match self.hosts.get(word) {
                Some(host) => host,
                None if word.is_empty() || stays(self, word) => word,
                None => self.words.entry(word.into()).or_insert_with(|| format!("name{next}")),
            };
            replaced += &piece[word.len()..];
        }
        replaced
    }
}

/// The end of a path into Python's standard library, from its version on.
pub fn python_library_part(path: &str) -> Option<&str> {
    let rest = &path[path.rfind("/lib/python3.")?..];
    (!rest.contains("-packages/")).then_some(rest)
}

/// Anything but ASCII punctuation, so that no name survives in another script.
fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || !character.is_ascii()
}

/// Such as 4117, 0x7f3a or 12m.
fn is_quantity(word: &str) -> bool {
    let digits = word.strip_suffix(['s', 'm', 'h', 'd']).unwrap_or(word);
    !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit())
        || word.strip_prefix("0x").is_some_and(|it| it.bytes().all(|it| it.is_ascii_hexdigit()))
}

fn is_common(word: &str) -> bool {
    COMMON.split_whitespace().any(|it| it.eq_ignore_ascii_case(word))
}

fn is_daemon(word: &str) -> bool {
    ["slurm", "pbs_", "munge"].iter().any(|it| word.starts_with(it)) && OWN_WORDS.contains(word)
}

fn is_own(word: &str) -> bool {
    OWN_WORDS.contains(&*word.to_lowercase()) || is_common(word)
}

/// Such as libstdc++.so.6.0.30+0x9d918.
fn is_runtime(name: &str) -> bool {
    RUNTIMES
        .iter()
        .filter_map(|it| name.strip_prefix(it))
        .any(|rest| rest.split(['.', '+']).all(|it| it.is_empty() || is_quantity(it)))
}
