//! The files that every package holds, laid out as they are installed.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

/// A file or folder of the repository, and where it goes.
const COPIED: &[(&str, &str)] = &[
    ("packaging/lockmon.toml", "etc/lockmon/lockmon.toml"),
    ("packaging/lockmon.default", "etc/default/lockmon"),
    ("packaging/lockmon.service", "usr/lib/systemd/system/lockmon.service"),
    ("packaging/unkillable-step", "usr/share/lockmon/unkillable-step"),
    ("packaging/verdict-dir.conf", "usr/share/lockmon/verdict-dir.conf"),
    ("dashboards", "usr/share/lockmon/dashboards"),
    ("monitor/profiles", "usr/share/lockmon/profiles"),
    ("docs", "usr/share/doc/lockmon/docs"),
    ("packaging/copyright", "usr/share/doc/lockmon/copyright"),
    ("LICENSE-APACHE", "usr/share/doc/lockmon/LICENSE-APACHE"),
    ("LICENSE-MIT", "usr/share/doc/lockmon/LICENSE-MIT"),
    ("monitor-ebpf/LICENSE-GPL", "usr/share/doc/lockmon/LICENSE-GPL"),
];

/// The same for what `monitor generate` writes.
const GENERATED: &[(&str, &str)] = &[
    ("man", "usr/share/man/man1"),
    ("completions/monitor.bash", "usr/share/bash-completion/completions/monitor"),
    ("completions/monitor.fish", "usr/share/fish/vendor_completions.d/monitor.fish"),
    ("completions/_monitor", "usr/share/zsh/site-functions/_monitor"),
];

pub fn assemble(sh: &Shell, binary: &Path, notices: &str, tree: &Path) -> Result<()> {
    let generated = sh.create_temp_dir()?;
    sh.cmd(binary).arg("generate").arg(generated.path()).quiet().run()?;
    for (base, files) in [(&*sh.current_dir(), COPIED), (generated.path(), GENERATED)] {
        for (source, place) in files {
            copy(sh, &base.join(source), &tree.join(place))?;
        }
    }
    let pages = sh.read_dir(tree.join("usr/share/man/man1"))?;
    cmd!(sh, "gzip -9 --no-name {pages...}").quiet().run()?;

    let docs = tree.join("usr/share/doc/lockmon");
    sh.write_file(docs.join("THIRD-PARTY-NOTICES"), notices)?;
    let rust = super::licences::rust_docs(sh)?.join("COPYRIGHT-library.html");
    copy(sh, &rust, &docs.join("RUST-NOTICES.html"))?;

    copy(sh, binary, &tree.join("usr/bin/monitor"))?;
    Ok(())
}

pub fn copy(sh: &Shell, source: &Path, place: &Path) -> Result<()> {
    sh.create_dir(place.with_file_name(""))?;
    Ok(cmd!(sh, "cp --recursive --no-target-directory {source} {place}").quiet().run()?)
}

/// Whatever the builder's umask was.
pub fn set_modes(sh: &Shell, tree: &Path) -> Result<()> {
    Ok(cmd!(sh, "chmod --recursive u=rwX,go=rX,a-s {tree}").quiet().run()?)
}
