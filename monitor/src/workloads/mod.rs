//! What a particular program's locks, functions and threads mean, as data.

mod stalls;

use crate::toml_errors;
use anyhow::{Context, Result, ensure};
use monitor_core::observation::stack::Stack;
use monitor_core::observation::thread::{Task, Work};
use monitor_ebpf::holds::{LOCK_SETS, LOCKS_IN_SET, Request};
use serde::Deserialize;
pub use stalls::Stalls;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use wildmatch::WildMatch;

const SHIPPED: [&str; 6] = [
    include_str!("../../profiles/munge.toml"),
    include_str!("../../profiles/slurm.toml"),
    include_str!("../../profiles/torque.toml"),
    include_str!("../../profiles/openpbs.toml"),
    include_str!("../../profiles/mpich.toml"),
    include_str!("../../profiles/openmpi.toml"),
];
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub name: String,
    /// It applies to a process that runs one of these files, or has one of `libraries` mapped.
    #[serde(default)]
    executables: Vec<Pattern>,
    #[serde(default)]
    libraries: Vec<Pattern>,
    #[serde(default)]
    wrappers: Vec<Pattern>,
    /// A 32-bit variable that holds the program's version.
    pub version_symbol: Option<String>,
    #[serde(default)]
    pub lock_sets: Vec<LockSet>,
    pub requests: Option<Requests>,
    /// Names for global locks, by symbol.
    #[serde(default)]
    pub locks: BTreeMap<String, String>,
    #[serde(default)]
    activities: Vec<Activity>,
    /// Makes it a scheduler daemon, which can be `stalled`.
    pub stalls: Option<Stalls>,
}

/// An array of rwlocks that one function takes, given a level for each.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LockSet {
    pub lock: String,
    pub unlock: String,
    /// Where it is stripped, the array is found by decoding `lock`.
    pub symbol: String,
    pub levels: Levels,
    names: Vec<String>,
    /// The version that added a name, for an array whose size no symbol gives.
    #[serde(default)]
    since: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Levels {
    /// A structure passed on the stack.
    ByValue,
    ByPointer,
}

/// The function that serves a request, and where the message that it is given keeps what.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requests {
    pub function: String,
    layouts: Vec<RequestLayout>,
    #[serde(default)]
    types: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestLayout {
    from_version: u32,
    before_version: u32,
    pub type_offset: u16,
    pub user_offset: u16,
}

/// Recognised by a function on the stack or by the thread's name. The first match wins.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Activity {
    /// Without one, it is called after the function.
    name: Option<String>,
    #[serde(default)]
    functions: Vec<Pattern>,
    #[serde(default)]
    threads: Vec<Pattern>,
    /// A thread in this activity is not serving a client's request.
    #[serde(default)]
    housekeeping: bool,
}

/// A name, in which `*` and `?` are wildcards.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(WildMatch);

impl TryFrom<String> for Pattern {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        ensure!(
            !text.is_empty() && text.trim() == text,
            "`{text}` would match nothing; write a name with no space around it"
        );
        Ok(Self(WildMatch::new(&text)))
    }
}

/// A site's profiles, then the shipped ones.
pub struct Profiles(Vec<Arc<Profile>>);

impl Profiles {
    pub fn load(files: &[PathBuf]) -> Result<Self> {
        let own = files.iter().map(|file| {
            read(file).with_context(|| format!("cannot use the profile {}", file.display()))
        });
        let all = own.chain(SHIPPED.into_iter().map(parse));
        Ok(Self(all.map(|profile| profile.map(Arc::new)).collect::<Result<_>>()?))
    }

    /// Both are file names, without their folder.
    pub fn matching(&self, executable: &str, libraries: &[&str]) -> Option<Arc<Profile>> {
        let fits = |profile: &&Arc<Profile>| {
            any_match(&profile.executables, executable)
                || libraries.iter().any(|library| any_match(&profile.libraries, library))
        };
        self.0.iter().find(fits).cloned()
    }
}

fn read(file: &Path) -> Result<Profile> {
    let mut bytes = Vec::new();
    let size = std::fs::File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(size as u64 <= MAX_FILE_BYTES, "it is over 1 MiB; is it the right file?");
    parse(str::from_utf8(&bytes).ok().context("it is not UTF-8 text; save it as UTF-8")?)
}

fn parse(text: &str) -> Result<Profile> {
    let profile: Profile =
        toml::from_str(text).map_err(|error| toml_errors::explain(text, &error, "profiles.md"))?;
    ensure!(
        !profile.executables.is_empty() || !profile.libraries.is_empty(),
        "it applies to nothing; give it `executables` or `libraries`"
    );
    ensure!(
        profile.lock_sets.len() <= LOCK_SETS
            && profile.lock_sets.iter().all(|set| set.names.len() <= LOCKS_IN_SET),
        "it may have at most {LOCK_SETS} lock sets, of {LOCKS_IN_SET} locks each; remove some"
    );
    // Reject these mistakes, which would otherwise be silently ignored.
    for Pattern(file) in profile.executables.iter().chain(&profile.libraries) {
        ensure!(!file.to_string().contains('/'), "`{file}` is a path; write only the file's name");
    }
    for set in &profile.lock_sets {
        for name in set.since.keys() {
            ensure!(set.names.contains(name), "`since` has `{name}`; add it to `names` as well");
        }
    }
    if let Some(stalls) = &profile.stalls {
        for service in stalls.client_libraries.keys() {
            ensure!(
                stalls.depends_on(service),
                "`client_libraries` has `{service}`; add it to `depends_on`"
            );
        }
    }
    for kind in profile.requests.iter().flat_map(|requests| requests.types.keys()) {
        ensure!(
            kind.parse::<u16>().is_ok_and(|number| number.to_string() == *kind),
            "`{kind}` is no request type; write a decimal number below 65536, without leading zeros"
        );
    }
    Ok(profile)
}

impl Profile {
    pub fn mark_wrappers(&self, stack: &mut Stack) {
        for frame in &mut stack.frames {
            frame.wrapper = frame.function.as_ref().is_some_and(|it| any_match(&self.wrappers, it));
        }
    }

    /// What a thread is working on: the request that a probe saw, or else what its stack or name says.
    pub fn work(&self, request: Option<Request>, stack: Option<&Stack>, thread: &str) -> Work {
        let is_whole = stack.is_some_and(|stack| !stack.truncated);
        // The probe sees only a request's start, and a pool's thread goes on to other work.
        let is_current = self.is_in_request(stack) || !is_whole && self.is_request_thread(thread);
        if let Some((request, requests)) =
            request.filter(|it| it.kind != 0 && is_current).zip(self.requests.as_ref())
        {
            let name = requests.types.get(&request.kind.to_string()).cloned();
            let activity = name.map_or(Task::UnknownRequest(request.kind), Task::Named);
            return Work {
                activity: Some(activity),
                user: Some(request.user),
                housekeeping: false,
            };
        }
        // The missing part of a stack may hold a request.
        let mut possible = self.activities.iter().filter(|it| is_whole || !it.housekeeping);
        let work = possible.find_map(|it| {
            let activity = Some(Task::Named(it.name_for(stack, thread)?));
            Some(Work { activity, user: None, housekeeping: it.housekeeping })
        });
        work.unwrap_or_default()
    }

    fn is_in_request(&self, stack: Option<&Stack>) -> bool {
        let mut functions =
            stack.iter().flat_map(|it| &it.frames).filter_map(|it| it.function.as_ref());
        self.requests.as_ref().is_some_and(|requests| functions.any(|it| *it == requests.function))
    }
}

impl Activity {
    fn name_for(&self, stack: Option<&Stack>, thread: &str) -> Option<String> {
        let mut functions =
            stack.iter().flat_map(|it| &it.frames).filter_map(|it| it.function.as_ref());
        let function = functions.find(|function| any_match(&self.functions, function));
        let fits = function.is_some() || any_match(&self.threads, thread);
        self.name.as_ref().or(function).filter(|_| fits).cloned()
    }
}

impl LockSet {
    /// The locks that this version has. An unknown version has only those that all have.
    pub fn names(&self, version: Option<u32>, array_length: Option<usize>) -> &[String] {
        let exists = |name: &&String| self.since.get(*name).is_none_or(|it| version >= Some(*it));
        let count = array_length.unwrap_or_else(|| self.names.iter().take_while(exists).count());
        &self.names[..count.min(self.names.len())]
    }
}

impl Requests {
    pub fn layout(&self, version: u32) -> Option<RequestLayout> {
        self.layouts
            .iter()
            .find(|it| (it.from_version..it.before_version).contains(&version))
            .copied()
    }
}

fn any_match(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.0.matches(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::convert::ToText;
    use monitor_core::scene::stack;

    fn slurm() -> Arc<Profile> {
        Profiles::load(&[]).unwrap().matching("slurmctld", &[]).unwrap()
    }

    #[test]
    fn shipped_profiles_match_their_programs_and_nothing_else() {
        let profiles = Profiles::load(&[]).unwrap();
        let name = |exe, libraries| profiles.matching(exe, libraries).map(|it| it.name.clone());
        assert_eq!(name("slurmstepd", &[]).unwrap(), "slurm");
        assert_eq!(name("pbs_server", &[]).unwrap(), "torque");
        assert_eq!(name("pbs_server.bin", &[]).unwrap(), "openpbs");
        assert_eq!(name("solver", &["libc.so.6", "libmpich.so.12.2.2"]).unwrap(), "mpich");
        assert_eq!(name("solver", &["libopen-pal.so.40.30.2"]).unwrap(), "openmpi");
        assert_eq!(name("bash", &["libc.so.6"]), None);
    }

    #[test]
    fn select_node_exists_only_in_newer_controllers() {
        let set = &slurm().lock_sets[0];
        assert_eq!(set.names(Some(0x16_05_08), None).len(), 5);
        assert_eq!(set.names(None, None).len(), 5);
        assert_eq!(set.names(Some(0x1a_05_00), None)[5], "select_node");
        assert_eq!(set.names(None, Some(6)).len(), 6);
    }

    #[test]
    fn work_is_named_by_request_then_function_then_thread() {
        let activity = |request, functions, thread| {
            slurm().work(request, Some(&stack(functions)), thread).activity.unwrap().to_text()
        };
        let submit = Some(Request { kind: 4003, user: 0 });
        assert_eq!(activity(submit, &["slurmctld_req"], "srvcn"), "REQUEST_SUBMIT_BATCH_JOB");
        assert_eq!(activity(submit, &["wrap_work"], "worker[1]"), "pool housekeeping");
        assert_eq!(activity(None, &["_slurm_rpc_dump_jobs"], "worker[1]"), "_slurm_rpc_dump_jobs");
        assert_eq!(activity(None, &[], "bckfl"), "backfill");
    }

    #[test]
    fn a_pool_thread_with_half_a_stack_is_at_unknown_work() {
        let cut = Stack { truncated: true, ..stack(&["list_append"]) };
        let request = Some(Request { kind: 4003, user: 0 });
        assert_eq!(slurm().work(request, Some(&cut), "worker[1]"), Work::default());
        assert_eq!(slurm().work(request, Some(&cut), "srvcn").user, Some(0));
    }

    #[test]
    fn each_release_has_its_own_layout_and_an_unknown_one_has_none() {
        let offset = |version| Some(slurm().requests.as_ref()?.layout(version)?.type_offset);
        let known =
            [0x17_02_07, 0x17_0b_00, 0x18_05_08, 0x18_0b_05, 0x19_0b_02, 0x19_0b_03, 0x1a_05_03];
        assert_eq!(known.map(offset), [200, 208, 204, 212, 224, 226, 226].map(Some));
        assert_eq!([0x15_08_08, 0x1a_0b_00].map(offset), [None, None]);
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        let error = parse("name = 'x'\nexecutable = ['x']\n").unwrap_err().to_string();
        assert_eq!(error, "line 2: `executable` is unknown; did you mean `executables`?");
    }

    #[test]
    fn what_could_never_match_is_refused() {
        let cases = [
            ("\"slurmd\"", "\"/usr/sbin/slurmd\"", "only the file's name"),
            ("\"bckfl\"", "\"bckfl \"", "no space"),
            ("{ select_node", "{ select", "add it to `names`"),
            ("\n1001 =", "\n0x3e9 =", "decimal"),
        ];
        for (right, wrong, fix) in cases {
            let error = parse(&SHIPPED[1].replacen(right, wrong, 1)).unwrap_err().to_string();
            assert!(error.contains(fix), "{error}");
        }
    }

    #[test]
    fn fuzz_profiles() {
        crate::fuzz::text(300, &SHIPPED, |text| {
            let Ok(profile) = parse(text) else { return false };
            let mut stack = stack(&["@read", "lock_slurmctld", "_slurm_rpc_dump_jobs"]);
            profile.mark_wrappers(&mut stack);
            profile.work(None, Some(&stack), "bckfl");
            for set in &profile.lock_sets {
                assert!(set.names(Some(u32::MAX), Some(usize::MAX)).len() <= LOCKS_IN_SET);
            }
            true
        });
    }
}
