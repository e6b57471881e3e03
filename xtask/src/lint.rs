//! Formatting, imports, the types of the page's script, and clippy.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{build, imports, packages};

pub fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    imports::check(&sh.current_dir())?;
    packages::install_missing(sh, &["node-typescript"])?;
    cmd!(sh, "tsc --noEmit --allowJs --strict --target es2020 monitor/src/render/html/page.js")
        .run()?;
    // The monitor's build script links the kernel programs, even under clippy.
    build::install_tools(sh)?;
    cmd!(sh, "cargo clippy --workspace --all-targets -- -D warnings").run()?;
    kernel_programs(sh, std::env::consts::ARCH)
}

pub fn kernel_programs(sh: &Shell, processor: &str) -> Result<()> {
    cmd!(sh, "cargo clippy -p monitor-ebpf --features programs --bins")
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--profile", "bpf"])
        .args(["--", "-D", "warnings"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", format!(r#"--cfg=bpf_target_arch="{processor}""#))
        .run()?;
    Ok(())
}
