//! Running the end-to-end lock cases on other kernels, under QEMU.

pub mod debian;
mod guest;
mod qemu;
pub mod systemd;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use self::debian::Archive;
use crate::{build, packages};

#[derive(clap::Args)]
pub struct Arguments {
    /// 5.10, 6.1, 6.12, 6.1-arm64, or the path of an x86_64 kernel image [default: 6.1 and 6.12]
    kernel: Option<String>,
    /// Run only a deadlock, seen late and live, and a healthy program
    #[arg(long)]
    quick: bool,
    /// Run these tests instead; they may use no more than C programs and busybox
    #[arg(long, value_name = "NAME", conflicts_with = "quick")]
    test: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Processor {
    X86_64,
    Aarch64,
}

/// A name, the Debian release that has that kernel, and the package that depends on its image.
const KERNELS: [(&str, &str, &str, Processor); 4] = [
    ("5.10", "bullseye", "linux-image-cloud-amd64", Processor::X86_64),
    ("6.1", "bookworm", "linux-image-cloud-amd64", Processor::X86_64),
    ("6.12", "bookworm", "linux-image-6.12-cloud-amd64", Processor::X86_64),
    ("6.1-arm64", "bookworm", "linux-image-cloud-arm64", Processor::Aarch64),
];
const DEFAULT_KERNELS: [&str; 2] = ["6.1", "6.12"];

const QUICK: &[&str] = &[
    "primitives::batch_server::late",
    "primitives::batch_server::live",
    "healthy::at_rest::waits",
];
const MORE: &[&str] = &[
    "waits::descriptors::child_fills_pipe::late",
    "waits::retries::retried_fcntl::waits",
    "record::sched_source::waits",
    "record::futex_source::waits",
    "crash::a_fault_is_reported_with_every_lock_held_and_where_it_was_taken",
    "primitives::batch_server::waits",
    "primitives::robust_cycle::late",
    "primitives::timed_cycle::late",
    "primitives::rwlock_cycle::live",
    "primitives::signal_reentry::late",
    "primitives::inheriting_held::live",
    "primitives::read_held::live",
    "primitives::spin_held::late",
    "primitives::stdio::late",
    "primitives::a_stopped_waiter_is_not_blocked_until_its_timed_wait_restarts",
    "abandoned::owner_exited::live",
    "abandoned::copied_by_fork::live",
    "across_processes::shared_mutex_cycle::late",
    "across_processes::flock_cycle::late",
    "activity::opening::late",
    "deep::retaken_in_a_condition_wait::live",
    "lock_order::two_locks::live",
    "lock_order::common_gate::live",
    "blame::idle_waits_are_no_contention",
    "crash::without_uprobes_the_locks_are_said_to_be_unknown",
    "crash::a_signal_that_is_handled_is_no_crash",
    "healthy::at_rest::late",
    "healthy::at_rest::live",
    "healthy::contended_mutex::waits",
    "kernels::old_kernel::live",
    "kernels::without_cookies_probes_at_one_page_offset_stay_apart",
];
/// These need instruction decoding, or tools that only the host's processor has.
const X86_64_ONLY: &[&str] = &[
    "doctor::root_has_every_probe",
    "deep::tryrdlock::live",
    "privilege::no_bpf::late",
    "kernels::little_locked_memory_is_enough_or_is_named",
];

pub fn run(sh: &Shell, arguments: Arguments) -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "the guests are put together on x86_64 only");
    let names = arguments.kernel.as_deref().map_or(DEFAULT_KERNELS.into(), |name| vec![name]);
    for name in names {
        let began = Instant::now();
        let folder = sh.create_dir(build::artifact(sh, "vm"))?;
        let (kernel, processor, archive) = find_kernel(sh, name, &folder)?;
        packages::install_missing(sh, &["cpio", processor.emulator_package()])?;
        let tests = arguments.tests(processor);
        let image = guest::assemble(sh, processor, &archive, &folder, &tests)?;
        eprintln!("Booting {name} for {} tests.", tests.len());
        let outcome = qemu::run(sh, processor, &kernel, qemu::Root::Initramfs(&image), tests.len());
        sh.remove_path(image)?;
        outcome.context(format!("on {name}"))?;
        eprintln!("{name} passed, in {} s.", began.elapsed().as_secs());
    }
    Ok(())
}

fn find_kernel<'a>(
    sh: &'a Shell,
    name: &str,
    folder: &Path,
) -> Result<(PathBuf, Processor, Archive<'a>)> {
    let Some(&(_, release, package, processor)) = KERNELS.iter().find(|it| it.0 == name) else {
        let known = KERNELS.map(|it| it.0).join(", ");
        ensure!(Path::new(name).is_file(), "no kernel {name}; give an image's path, or {known}");
        let archive = Archive::open(sh, "bookworm", Processor::X86_64, folder)?;
        return Ok((std::path::absolute(name)?, Processor::X86_64, archive));
    };
    let archive = Archive::open(sh, release, processor, folder)?;
    Ok((archive.kernel(package)?, processor, archive))
}

impl Arguments {
    fn tests(&self, processor: Processor) -> Vec<&str> {
        match processor {
            _ if !self.test.is_empty() => self.test.iter().map(String::as_str).collect(),
            _ if self.quick => QUICK.into(),
            Processor::X86_64 => [QUICK, MORE, X86_64_ONLY].concat(),
            Processor::Aarch64 => [QUICK, MORE].concat(),
        }
    }
}

impl Processor {
    fn emulator_package(self) -> &'static str {
        match self {
            Self::X86_64 => "qemu-system-x86",
            Self::Aarch64 => "qemu-system-arm",
        }
    }
}
