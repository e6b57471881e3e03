//! Building the monitor, and installing the tools for that.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::packages;

pub const STATIC_TARGET: &str = "x86_64-unknown-linux-musl";
const BPF_LINKER_VERSION: &str =
    include_str!("../../monitor/build/bpf-linker-version").trim_ascii();

pub fn run(sh: &Shell) -> Result<()> {
    install_tools(sh)?;
    Ok(cmd!(sh, "cargo build --release -p monitor").run()?)
}

/// Builds the binary that ships.
pub fn static_binary(sh: &Shell) -> Result<PathBuf> {
    packages::install_missing(sh, &["binutils", "musl-tools"])?;
    install_tools(sh)?;
    let library = cmd!(sh, "rustc --print target-libdir --target {STATIC_TARGET}").read()?;
    if !sh.path_exists(library) {
        eprintln!("Installing Rust's {STATIC_TARGET} target, to link a static binary.");
        cmd!(sh, "rustup target add {STATIC_TARGET}").run()?;
    }
    cmd!(sh, "cargo build --release --locked -p monitor --target {STATIC_TARGET}").run()?;
    let binary = target_folder(sh).join(STATIC_TARGET).join("release/monitor");
    let headers = cmd!(sh, "readelf --program-headers --dynamic {binary}").read()?;
    ensure!(
        !headers.contains("INTERP") && !headers.contains("NEEDED"),
        "{} needs shared libraries; unset RUSTFLAGS, and try again",
        binary.display()
    );
    Ok(binary)
}

pub fn install_tools(sh: &Shell) -> Result<()> {
    let sysroot = cmd!(sh, "rustc --print sysroot").read()?;
    if !Path::new(&sysroot).join("lib/rustlib/src/rust/library").exists() {
        eprintln!("Installing rust-src, to build `core` for the BPF target.");
        cmd!(sh, "rustup component add rust-src").run()?;
    }
    let linker = cmd!(sh, "bpf-linker --version").ignore_stderr().read().unwrap_or_default();
    if !linker.contains(BPF_LINKER_VERSION) {
        eprintln!("Installing bpf-linker {BPF_LINKER_VERSION}, to link the kernel programs.");
        // Its work is done by rustc's LLVM, so optimising it would only make the install slower.
        cmd!(sh, "cargo install bpf-linker --version {BPF_LINKER_VERSION} --locked --debug")
            .run()?;
    }
    Ok(())
}

/// A file in the folder of release builds.
pub fn artifact(sh: &Shell, name: &str) -> PathBuf {
    target_folder(sh).join("release").join(name)
}

pub fn target_folder(sh: &Shell) -> PathBuf {
    sh.current_dir().join(sh.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn compile_c(sh: &Shell, source: &str, name: &str) -> Result<PathBuf> {
    let binary = artifact(sh, name);
    cmd!(sh, "cc -O2 -g -pthread -Wall -Wextra -Werror {source} -o {binary}").run()?;
    Ok(binary)
}
