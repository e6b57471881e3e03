//! Builds the kernel programs from source, for `probes` to embed, and the word list of `anonymize`.

#[path = "build/prerequisites.rs"]
mod prerequisites;
#[path = "build/words.rs"]
mod words;

use anyhow::{Context, Result, ensure};
use std::env;
use std::path::PathBuf;
use std::process::Command;

const TARGET: &str = "bpfel-unknown-none";

fn main() -> Result<()> {
    println!("cargo:rerun-if-changed=../monitor-ebpf");
    words::write(&PathBuf::from(env::var("OUT_DIR")?).join("words.txt"))?;
    let tools = prerequisites::Tools {
        rustc: env::var_os("RUSTC").context("RUSTC is not set; build with cargo")?,
        bpf_linker: "bpf-linker".into(),
        c_compiler: env::var("CC").unwrap_or("cc".into()),
        toolchain: env::var("RUSTUP_TOOLCHAIN").ok(),
    };
    let missing = tools.missing();
    if !missing.is_empty() {
        // Cargo prints these plainly, and fails the build.
        missing.iter().for_each(|line| println!("cargo::error={line}"));
        return Ok(());
    }
    // Beside this script's own folder, which clippy does not share with a build.
    let target_dir = PathBuf::from(env::var("OUT_DIR")?).join("../../lockmon-bpf");
    let architecture = env::var("CARGO_CFG_TARGET_ARCH")?;
    let flags =
        [&format!("--cfg=bpf_target_arch=\"{architecture}\""), "-Clink-arg=--btf"].join("\x1f");
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--package=monitor-ebpf", "--features=programs", "--bins"])
        .args(["--profile=bpf", "-Zbuild-std=core", "--target", TARGET, "--target-dir"])
        .arg(&target_dir)
        // No `core` is shipped for this target, and building it is still unstable.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .context("cannot run cargo")?;
    ensure!(
        status.success(),
        "the kernel programs did not build. They are known to with Rust {0}.0; to use that, run \
         `rustup toolchain install {0}.0 --component rust-src`, then `cargo +{0}.0 ...`",
        env!("CARGO_PKG_RUST_VERSION")
    );
    let object = target_dir.join(TARGET).join("bpf/lockmon-bpf");
    println!("cargo:rustc-env=LOCKMON_BPF_OBJECT={}", object.display());
    Ok(())
}
