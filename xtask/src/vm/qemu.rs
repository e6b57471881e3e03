//! Boots a guest, and reads the tests' verdict off its console.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::Processor;

/// The guest's clock counts its instructions, one a nanosecond, and skips its sleeps. So the tests'
/// deadlines mean the same however slow or busy the host is. Its CPUs then take turns in one thread.
/// In parallel threads, QEMU 7.2 goes on trapping on an `int3` that the kernel has already removed
/// while patching a tracepoint, which panics the guest.
const CLOCK: &str = "shift=0,sleep=off";
/// These only end a guest that hangs. In CI a guest gets only idle CPU time.
const BOOT_SECONDS: usize = 1800;
const SECONDS_A_TEST: usize = 60;

#[derive(Clone, Copy)]
pub enum Root<'a> {
    /// With one CPU.
    Initramfs(&'a Path),
    /// An ext4 image, with two CPUs. `unit` is what systemd starts.
    Disk { image: &'a Path, unit: &'a str, extra_seconds: usize },
}

pub fn run(
    sh: &Shell,
    processor: Processor,
    kernel: &Path,
    root: Root,
    tests: usize,
) -> Result<()> {
    let (machine, console): (&[&str], _) = match processor {
        Processor::X86_64 => (&["qemu-system-x86_64"], "ttyS0"),
        Processor::Aarch64 => {
            (&["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a72"], "ttyAMA0")
        }
    };
    let mut limit = BOOT_SECONDS + tests * SECONDS_A_TEST;
    let mut options = format!(
        "console={console} loglevel=3 panic=-1 mitigations=off no_timer_check cryptomgr.notests"
    );
    let (hardware, source) = match root {
        Root::Initramfs(image) => ("-smp 1 -m 1G -initrd", image.display().to_string()),
        Root::Disk { image, unit, extra_seconds } => {
            limit += extra_seconds;
            // The cloud kernels have NVMe built in, so no initramfs is needed.
            options += &format!(
                " root=/dev/nvme0n1 rootwait rw init=/usr/lib/systemd/systemd systemd.unit={unit} \
                 systemd.firstboot=0 systemd.show_status=0"
            );
            let file = image.display().to_string().replace(',', ",,");
            let drive = format!("file={file},format=raw,if=none,id=root,cache=unsafe");
            ("-smp 2 -m 3G -device nvme,serial=root,drive=root -drive", drive)
        }
    };
    let limit = limit.to_string();
    let qemu = cmd!(sh, "timeout --foreground {limit} {machine...} -accel tcg -icount {CLOCK}")
        .args("-nodefaults -nic none -display none -serial stdio -no-reboot".split(' '))
        .args(hardware.split(' '))
        .args([&source, "-append", &options, "-kernel"])
        .arg(kernel);
    let mut qemu = Command::from(qemu).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;

    // A test's name that matches nothing is no error to the harness, so the count is checked too.
    let (verdict, mut passed) = (format!("test result: ok. {tests} passed; 0 failed"), false);
    for line in BufReader::new(qemu.stdout.take().context("no console")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{}", line.trim_end());
        passed |= line.contains(&verdict);
    }
    let status = qemu.wait()?;
    ensure!(status.success(), "QEMU failed, or took over {limit} s ({status})");
    ensure!(passed, "not all of the {tests} tests passed");
    Ok(())
}
