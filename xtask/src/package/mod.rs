//! A static binary, and the packages that hold it.

mod formats;
mod licences;
mod tree;
pub mod trial;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{build, packages, root};
use formats::Format;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// What `--check` upgrades from.
const OLDER_VERSION: &str = "0.0.1";
const DEBIAN_PACKAGES: &[&str] = &["rpm", "xz-utils"];

pub fn run(sh: &Shell, check: bool) -> Result<()> {
    packages::install_missing(sh, DEBIAN_PACKAGES)?;
    // Before the long build, since a licence can forbid the result.
    let notices = licences::notices(sh)?;
    let binary = build::static_binary(sh)?;

    let scratch = sh.create_temp_dir()?;
    let tree = scratch.path().join("tree");
    tree::assemble(sh, &binary, &notices, &tree)?;
    let dist = build::artifact(sh, "").with_file_name("dist");
    sh.remove_path(&dist)?;
    write_packages(sh, &tree, VERSION, &dist)?;
    sh.copy_file(tree.join("usr/bin/monitor"), dist.join("monitor"))?;
    write_checksums(sh, &dist)?;
    sh.read_dir(&dist)?.iter().for_each(|file| println!("{}", file.display()));

    if check {
        // A package manager has a choice to make only if the default changes too.
        sh.write_file(tree.join("etc/lockmon/lockmon.toml"), "# An older default.\n")?;
        let older = scratch.path().join("older");
        write_packages(sh, &tree, OLDER_VERSION, &older)?;
        sh.create_dir(build::artifact(sh, ""))?;
        let server = build::compile_c(sh, "tests/programs/batch_server.c", "batch_server")?;
        let trial = root::command(sh, std::env::current_exe()?).arg("try-packages");
        trial.args([older, dist, server]).run()?;
    }
    Ok(())
}

/// Writes only the .deb, and returns its path.
pub fn deb(sh: &Shell, folder: &Path) -> Result<PathBuf> {
    let (notices, tree) = (licences::notices(sh)?, folder.join("tree"));
    tree::assemble(sh, &build::static_binary(sh)?, &notices, &tree)?;
    Format::Deb.write(sh, &tree, VERSION, folder)?;
    Ok(folder.join(Format::Deb.file_name(VERSION)))
}

fn write_packages(sh: &Shell, tree: &Path, version: &str, folder: &Path) -> Result<()> {
    sh.create_dir(folder)?;
    Format::ALL.iter().try_for_each(|format| format.write(sh, tree, version, folder))
}

fn write_checksums(sh: &Shell, dist: &Path) -> Result<()> {
    let _inside = sh.push_dir(dist);
    let packages = Format::ALL.map(|format| format.file_name(VERSION));
    let sums = cmd!(sh, "sha256sum monitor {packages...}").read()?;
    Ok(sh.write_file("SHA256SUMS", sums + "\n")?)
}
