//! Formatting, imports, dependencies, the types of the page's script, and clippy.

use anyhow::Result;
use lockmon_tests::Component;
use xshell::{Shell, cmd};

use crate::{build, components, imports, packages};

pub fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    imports::check(&sh.current_dir())?;
    dependencies(sh)?;
    packages::install_missing(sh, &["node-typescript"])?;
    cmd!(sh, "tsc --noEmit --allowJs --strict --target es2020 monitor/src/render/html/page.js")
        .run()?;
    // The monitor's build script links the kernel programs, even under clippy.
    build::install_tools(sh)?;
    cmd!(sh, "cargo clippy --workspace --all-targets --features lockmon-fuzz/targets")
        .args(["--", "-D", "warnings"])
        .run()?;
    kernel_programs(sh, std::env::consts::ARCH)
}

/// Advisories are left out, since they need the network and change without a commit.
fn dependencies(sh: &Shell) -> Result<()> {
    components::install_missing(sh, &[Component::CargoDeny])?;
    let deny = Component::CargoDeny.folder().join("bin/cargo-deny");
    Ok(cmd!(sh, "{deny} --locked check --deny warnings licenses bans sources").run()?)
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
