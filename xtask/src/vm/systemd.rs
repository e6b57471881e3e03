//! Booting Debian 13 with the .deb, for the tests that need systemd or may harm the kernel.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lockmon_tests::Component;
use xshell::{Shell, cmd};

use super::qemu::{self, Root};
use super::{Processor, find_kernel, guest};
use crate::{build, components, package, packages, root};

const TESTS: [&str; 2] = ["guest::unit::", "guest::stress::"];
const PROGRAMS: [&str; 2] = ["batch_server", "busy"];
const UNIT: &str = "lockmon-tests.service";

#[derive(clap::Args)]
pub struct Arguments {
    /// 6.1, 6.12, or the path of an x86_64 kernel image with NVMe and ext4 built in
    #[arg(default_value = "6.12")]
    kernel: String,
    /// How many monitors the stress test starts and kills
    #[arg(long, default_value_t = 24)]
    kills: u32,
    /// Vary the stress test's choices
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn install_packages(sh: &Shell) -> Result<()> {
    packages::install_missing(sh, &["cpio", "e2fsprogs", "qemu-system-x86", "xz-utils"])
}

pub fn run(sh: &Shell, arguments: &Arguments) -> Result<()> {
    const TIME_A_KILL: Duration = Duration::from_secs(20);
    let began = Instant::now();
    install_packages(sh)?;
    components::install_missing(sh, &[Component::Debian13])?;
    let folder = sh.create_dir(build::artifact(sh, "vm"))?;
    let (kernel, processor, _) = find_kernel(sh, &arguments.kernel, &folder)?;
    ensure!(processor == Processor::X86_64, "the .deb is for x86_64; choose another kernel");
    let scratch = sh.create_temp_dir()?;
    let image = assemble(sh, arguments, scratch.path())?;
    eprintln!("Booting systemd on {}.", arguments.kernel);
    let extra_seconds = (TIME_A_KILL * arguments.kills).as_secs() as usize;
    let disk = Root::Disk { image: &image, unit: UNIT, extra_seconds };
    qemu::run(sh, processor, &kernel, disk, TESTS.len())?;
    eprintln!("The unit and the stress test passed, in {} s.", began.elapsed().as_secs());
    Ok(())
}

/// Returns the path of the disk image.
fn assemble(sh: &Shell, arguments: &Arguments, scratch: &Path) -> Result<PathBuf> {
    let [_, e2e] = guest::binaries(sh, Processor::X86_64)?;
    let (deb, unit) = (package::deb(sh, scratch)?, scratch.join(UNIT));
    sh.write_file(&unit, unit_file(arguments))?;
    let mut files = vec![(e2e, "e2e".into()), (deb, "lockmon.deb".into())];
    files.push((unit, format!("etc/systemd/system/{UNIT}")));
    for name in PROGRAMS {
        let (source, binary) = (format!("tests/programs/{name}.c"), scratch.join(name));
        cmd!(sh, "gcc -O2 -g -pthread {source} -o {binary}").quiet().run()?;
        files.push((binary, format!("opt/{name}")));
    }

    let image = scratch.join("root.img");
    // Made first, so that it stays ours.
    sh.write_file(&image, "")?;
    let mkfs = root::command(sh, "/sbin/mkfs.ext4").args(["-q", "-O", "^has_journal", "-d"]);
    mkfs.args([&Component::Debian13.folder(), &image]).arg("1G").quiet().run()?;
    let writes =
        files.iter().map(|(file, place)| format!("write \"{}\" {place}\n", file.display()));
    let debugfs = cmd!(sh, "/sbin/debugfs -w -f - {image}").stdin(String::from_iter(writes));
    debugfs.quiet().ignore_stdout().ignore_stderr().run()?;
    Ok(image)
}

fn unit_file(Arguments { kills, seed, .. }: &Arguments) -> String {
    format!(
        "[Unit]\nSuccessAction=poweroff-immediate\nFailureAction=poweroff-immediate\n\
         [Service]\nType=oneshot\nStandardOutput=tty\nTTYPath=/dev/console\n\
         Environment=MONITOR=/usr/bin/monitor PREBUILT_PROGRAMS=/opt KILLS={kills} SEED={seed}\n\
         ExecStartPre=/usr/bin/dpkg --install /lockmon.deb\n\
         ExecStart=/e2e --test-threads=1 --color=never --nocapture {}\n",
        TESTS.join(" ")
    )
}
