//! The guest's only file system: busybox, the monitor, the tests, and the programs that they watch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::Processor;
use super::debian::Archive;
use crate::{build, cross, test};

/// Compiling under emulation would take longer than the tests.
const PROGRAMS: &str = "abandoned activity at_rest batch_server busy crash cycle file_lock held \
    known_blame libc_lock mutex_history order page_aligned pipes retried_lock shared_mutex signal_reentry";
/// Where busybox's own lack an option that the tests use, or a C library for `doctor` to examine.
const HOST_TOOLS: [&str; 3] = ["/usr/bin/setpriv", "/usr/bin/prlimit", "/bin/cat"];
const AARCH64_LIBRARIES: &str = "ld-linux-aarch64.so.1 libc.so.6 libm.so.6 libgcc_s.so.1";

const INIT: &str = r#"#!/busybox sh
/busybox mkdir -p /bin /dev /proc /sys /tmp
/busybox --install -s /bin
export PATH=/usr/bin:/bin MONITOR=/monitor PREBUILT_PROGRAMS=/programs
mount -t devtmpfs none /dev
mount -t proc none /proc
mount -t sysfs none /sys
echo "Linux $(uname -rm)"
/e2e --test-threads=2 --color=never --nocapture --exact $(cat /tests) | cat
poweroff -f
"#;

/// Returns the path of the initramfs.
pub fn assemble(
    sh: &Shell,
    processor: Processor,
    archive: &Archive,
    folder: &Path,
    tests: &[&str],
) -> Result<PathBuf> {
    let scratch = sh.create_temp_dir()?;
    let root = scratch.path();
    let [monitor, e2e] = binaries(sh, processor)?;
    for (file, name) in [(&monitor, "monitor"), (&e2e, "e2e"), (&archive.busybox()?, "busybox")] {
        sh.copy_file(file, root.join(name))?;
    }
    let programs = sh.create_dir(root.join("programs"))?;
    let compiler = if processor == Processor::X86_64 { "gcc" } else { cross::COMPILER };
    for name in PROGRAMS.split(' ') {
        let (source, binary) = (format!("tests/programs/{name}.c"), programs.join(name));
        cmd!(sh, "{compiler} -O2 -g -pthread {source} -o {binary}").quiet().run()?;
    }
    if processor == Processor::X86_64 {
        let linked = cmd!(sh, "ldd {monitor} {e2e} {HOST_TOOLS...}").ignore_status().read()?;
        let mut files: Vec<_> = linked.split_whitespace().filter(|it| is_library(it)).collect();
        files.sort_unstable();
        files.dedup();
        cmd!(sh, "cp --parents --dereference {files...} {HOST_TOOLS...} {root}").quiet().run()?;
    } else {
        for name in AARCH64_LIBRARIES.split(' ') {
            let library = cmd!(sh, "{compiler} -print-file-name={name}").read()?;
            sh.copy_file(library, sh.create_dir(root.join("lib"))?)?;
        }
    }
    sh.write_file(root.join("tests"), tests.join("\n"))?;
    sh.write_file(root.join("init"), INIT)?;

    let image = folder.join(format!("initramfs-{}", std::process::id()));
    let pack = r#"chmod 755 . init && find . | cpio --create --quiet --format=newc -R 0:0 >"$0""#;
    let _inside = sh.push_dir(root);
    cmd!(sh, "sh -c {pack} {image}").quiet().run()?;
    Ok(image)
}

fn is_library(word: &str) -> bool {
    word.starts_with('/') && word.contains(".so")
}

/// The monitor and the end-to-end tests. After `cargo xtask test`, the host's are built already.
pub fn binaries(sh: &Shell, processor: Processor) -> Result<[PathBuf; 2]> {
    build::install_tools(sh)?;
    let cargo = match processor {
        Processor::X86_64 => cmd!(sh, "cargo build"),
        Processor::Aarch64 => cross::cargo(sh, "build")?,
    };
    let build = cargo.args(test::SELECTION).args(["--bins", "--test", "e2e"]);
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    let executable = |name: &str| -> Result<PathBuf> {
        let artifacts =
            messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let mut named = artifacts.filter(|it| it["target"]["name"] == name);
        let path = named.find_map(|it| Some(it["executable"].as_str()?.into()));
        path.with_context(|| format!("cargo built no {name}"))
    };
    let given = sh.var_os("MONITOR").map(|path| sh.current_dir().join(path));
    let monitor = match (given, processor) {
        (Some(given), _) => given,
        (None, Processor::X86_64) => build::static_binary(sh)?,
        (None, Processor::Aarch64) => executable("monitor")?,
    };
    Ok([monitor, executable("e2e")?])
}
