//! Loads the programs that a level needs, or the nearest that the kernel allows.

use super::btf::Types;
use super::wait_hooks::WaitHooks;

use super::{
    Fallback, Kernel, Level, Options, Shared, Table, WaitSource, attach, growing_maps, memlock,
    multi, offsets, self_check, sites, support,
};
use crate::error;
use crate::error::with_remedy;
use crate::features::Feature;
use crate::process::clock;
use anyhow::{Context, Result, anyhow};
use aya::{Btf, EbpfLoader, Endianness, VerifierLogLevel};
use aya_log::EbpfLogger;
use monitor_core::observation::note::{KernelFeature, Note};
use monitor_ebpf::settings::Settings;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock};
use zerocopy::IntoBytes;

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!(env!("LOCKMON_BPF_OBJECT"));
const OR_LOOK: &str = "or do without probes with --probes look";

/// Scheduler hooks that just keep to their budget wake the sampler this often.
const REPORT_PERIOD: std::time::Duration = std::time::Duration::from_millis(500);

const SMALL_MAPS: [(&str, u32); 3] = [("EVENTS", 2 << 20), ("WAITS", 8192), ("WAIT_TIMES", 2048)];
const GROWING_MAPS: [&str; 3] = ["WAITS", "WAIT_TIMES", "WATCHED"];
const WAIT_MAPS: [&str; 3] = ["WAITS", "WAIT_TIMES", "FAILED_TRIES"];
const HOLD_MAPS: [&str; 8] = [
    "TRACING",
    "THREAD_LOCKS",
    "HOLD_STACKS",
    "HOLD_TIMES",
    "ORPHANS",
    "INSTANCES",
    "STRAY_UNLOCKS",
    "ORDERS",
];

impl Kernel {
    pub fn load(options: Options) -> Result<Self> {
        support::privilege().map_err(|error| {
            with_remedy(
                format!("cannot load BPF programs: {error}"),
                format!("run as root, {OR_LOOK}"),
            )
        })?;
        let raw_btf = support::btf().map_err(|error| {
            with_remedy(
                format!("cannot read the kernel's BTF: {error:#}"),
                format!("boot a kernel built with CONFIG_DEBUG_INFO_BTF, {OR_LOOK}"),
            )
        })?;
        memlock::raise();
        let mut outcome = Self::load_with(options, &raw_btf);
        // Fall back from futex to scheduler tracepoints, but never the reverse: the futex
        // tracepoints slow every system call.
        if let Err(error) = &outcome
            && options.wait_source == WaitSource::Futex
            && let Ok(mut kernel) =
                Self::load_with(Options { wait_source: WaitSource::Sched, ..options }, &raw_btf)
        {
            kernel.fall_back(Feature::Tracefs, error, KernelFeature::FutexTracepoints);
            outcome = Ok(kernel);
        }
        outcome.map_err(|error| explain(&error, options))
    }

    fn load_with(options: Options, raw_btf: &[u8]) -> Result<Self> {
        support::ring_buffer().context("no BPF ring buffer")?;
        let has_register_helper = support::register_helper().is_ok();
        let has_cookies = support::attach_cookies().is_ok();
        // aya offers no way to give its loader the types, or to keep it from parsing them again.
        let (facts, mut loader) = std::thread::scope(|scope| {
            let facts = scope.spawn(|| {
                let types = Types::index(raw_btf)?;
                let btf = Btf::parse(raw_btf, Endianness::default());
                anyhow::Ok((offsets::read(&types)?, growing_maps::are_safe(&types), btf))
            });
            let loader = EbpfLoader::new();
            (facts.join(), loader)
        });
        let (offsets, can_grow, btf) =
            facts.map_err(|_| anyhow!("the kernel's BTF is malformed"))??;
        let by_scheduler =
            options.level >= Level::Waits && options.wait_source == WaitSource::Sched;
        let wait_budget = options.wait_budget.filter(|_| by_scheduler);
        let settings = Settings {
            report_after: wait_budget
                .map_or(0, |share| REPORT_PERIOD.mul_f64(share).as_nanos() as u64),
            sample_gap: options.sample_gap.as_nanos() as u64,
            pid_namespace: std::fs::metadata("/proc/self/ns/pid")?.ino() as u32,
            follow_forks: options.follow_forks.into(),
            trace_holds: (options.level >= Level::Locks).into(),
            has_register_helper: has_register_helper.into(),
            has_cookies: has_cookies.into(),
            offsets,
        };
        // A refused program is verified again for its log, and the whole log takes seconds.
        if !tracing::enabled!(tracing::Level::DEBUG) {
            loader.verifier_log_level(VerifierLogLevel::STATS);
        }
        loader.btf(None).override_global("SETTINGS", settings.as_bytes(), true);
        for (map, size) in SMALL_MAPS.iter().filter(|_| options.small_maps) {
            loader.map_max_entries(map, *size);
        }
        for (level, maps) in [(Level::Waits, &WAIT_MAPS[..]), (Level::Locks, &HOLD_MAPS)] {
            for map in maps.iter().filter(|_| options.level < level) {
                loader.map_max_entries(map, 1);
            }
        }
        if options.level == Level::Look {
            loader.map_max_entries("EVENTS", rustix::param::page_size() as u32);
        }
        let growing = if options.small_maps && can_grow { &GROWING_MAPS[..] } else { &[] };
        let mut programs = loader.load(&growing_maps::in_object(OBJECT, growing)?)?;
        let btf = btf?;
        if !has_register_helper {
            attach::locate_registers(&mut programs, &btf).context("finding the saved registers")?;
        }
        attach::hooks(&mut programs, &btf, options)?;
        let (look, no_iterator) = match attach::iterator(&mut programs, &btf) {
            Ok(look) => (Some(look), None),
            Err(error) => (None, Some(error)),
        };
        let no_failed_tries =
            (options.level >= Level::Waits).then(|| attach::file_locks(&mut programs, &btf).err());
        let multi = multi::support()
            .is_ok()
            .then(|| multi::MultiPrograms::new(OBJECT, &programs))
            .transpose()?;

        // Even unused, the map must stay open for the programs that are loaded later.
        let cookies = (!has_cookies).then(|| Table::take(&mut programs, "COOKIES")).transpose()?;
        let mut map = |name| programs.take_map(name).with_context(|| format!("no map {name}"));
        let mut kernel = Self {
            options,
            fallbacks: Vec::new(),
            events: map("EVENTS")?.try_into()?,
            losses: map("LOSSES")?.try_into()?,
            logger: EbpfLogger::init(&mut programs)?,
            wait_hooks: None,
            wait_sampler: None,
            wait_status: Arc::default(),
            wait_times: Table::take(&mut programs, "WAIT_TIMES")?.into(),
            hold_times: Table::take(&mut programs, "HOLD_TIMES")?,
            thread_locks: Table::take(&mut programs, "THREAD_LOCKS")?,
            hold_stacks: Table::take(&mut programs, "HOLD_STACKS")?,
            orphans: Table::take(&mut programs, "ORPHANS")?,
            stray_unlocks: Table::take(&mut programs, "STRAY_UNLOCKS")?,
            failed_tries: Table::take(&mut programs, "FAILED_TRIES")?,
            no_failed_tries: no_failed_tries.flatten().map(|error| error::cause(&error)),
            shared: Arc::new(Shared {
                look,
                cookies,
                watched: Table::take(&mut programs, "WATCHED")?,
                tracing: Table::take(&mut programs, "TRACING")?,
                progress: Table::take(&mut programs, "PROGRESS")?,
                programs: Mutex::new(programs),
                multi: multi.map(Mutex::new),
                costs: OnceLock::new(),
                drained: clock::now().into(),
            }),
        };
        let misread = || self_check::iterator(&kernel).context("it misread our own thread").err();
        if let Some(error) = no_iterator.or_else(misread) {
            kernel.fall_back(Feature::TaskIterator, &error, KernelFeature::TaskIterator);
        }
        if let Err(error) = sites::load_for(&kernel.shared, options.level) {
            kernel.options.level = Level::Waits;
            kernel.fall_back(Feature::Uprobes, &error, KernelFeature::Uprobes);
        }
        if by_scheduler {
            let hooks = WaitHooks::new(kernel.shared.clone(), kernel.wait_times.clone())?;
            kernel.wait_hooks.insert(hooks).attach_for_good()?;
        }
        if options.level >= Level::Waits {
            self_check::waits(&mut kernel).context("the wait probes misread a wait of our own")?;
        }
        // Only now, or a child that the monitor started during a check would be watched.
        if options.follow_forks || options.level >= Level::Locks {
            attach::forks(&mut super::lock(&kernel.shared.programs), &btf)?;
        }
        kernel.sample_waits()?;
        Ok(kernel)
    }

    fn fall_back(&mut self, feature: Feature, error: &anyhow::Error, missing: KernelFeature) {
        tracing::debug!("{error:?}");
        let cause = error::cause(error);
        let note = Note::Fallback { missing, cause: cause.clone() };
        self.fallbacks.push(Fallback { feature, cause, note });
    }
}

fn explain(error: &anyhow::Error, options: Options) -> anyhow::Error {
    tracing::debug!("{error:?}");
    if let Some(limit) = memlock::blame(error) {
        return with_remedy(
            format!("cannot load BPF programs within {} KiB of locked memory", limit >> 10),
            format!(
                "raise the limit with `ulimit -l unlimited` or LimitMEMLOCK=infinity, {OR_LOOK}"
            ),
        );
    }
    let is_by_scheduler = options.level >= Level::Waits && options.wait_source == WaitSource::Sched;
    let other_source = if is_by_scheduler { ", which also tries --wait-source futex" } else { "" };
    with_remedy(
        format!("cannot use BPF on this kernel: {}", error::cause(error)),
        format!("run `monitor doctor`{other_source}, {OR_LOOK}"),
    )
}
