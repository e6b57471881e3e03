//! Unpacks Debian packages without installing them, from this machine's own mirror.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::Processor;
use crate::root;

pub struct Archive<'a> {
    sh: &'a Shell,
    /// Keeps what has been unpacked.
    folder: PathBuf,
    /// For another release or processor than the host's, apt gets lists of its own.
    options: Vec<String>,
}

impl<'a> Archive<'a> {
    pub fn open(sh: &'a Shell, release: &str, processor: Processor, vm: &Path) -> Result<Self> {
        let architecture = if processor == Processor::X86_64 { "amd64" } else { "arm64" };
        let folder = sh.create_dir(vm.join(format!("{release}-{architecture}")))?;
        let host = sh.read_file("/etc/os-release")?;
        let is_hosts = host.lines().any(|line| line == format!("VERSION_CODENAME={release}"));
        if is_hosts && processor == Processor::X86_64 {
            return Ok(Self { sh, folder, options: Vec::new() });
        }
        let (lists, sources) = (folder.join("lists"), folder.join("sources.list"));
        sh.create_dir(lists.join("partial"))?;
        sh.write_file(&sources, format!("deb {} {release} main\n", mirror(sh)?))?;
        let options = [
            format!("Dir::State::Lists={}", lists.display()),
            format!("Dir::Etc::SourceList={}", sources.display()),
            format!("Dir::Cache={}", folder.display()),
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            "Dir::Etc::SourceParts=-".into(),
            "Acquire::Languages=none".into(),
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false".into(),
            "Dir::State::Status=/dev/null".into(),
        ];
        Ok(Self { sh, folder, options: options.map(|option| format!("-o{option}")).into() })
    }

    /// The image of the kernel that a meta-package stands for.
    pub fn kernel(&self, meta_package: &str) -> Result<PathBuf> {
        self.fetch(meta_package, "./boot/vmlinuz-*", || {
            let needs =
                self.apt("apt-cache").args(["depends", meta_package]).ignore_stderr().read()?;
            let image = needs.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
            Ok(image.with_context(|| format!("the mirror has no {meta_package}"))?.into())
        })
    }

    pub fn busybox(&self) -> Result<PathBuf> {
        self.fetch("busybox", "*bin/busybox", || Ok("busybox-static".into()))
    }

    /// One file of a package. It is kept under `name`, and not fetched again.
    fn fetch(
        &self,
        name: &str,
        file: &str,
        package: impl Fn() -> Result<String>,
    ) -> Result<PathBuf> {
        let kept = self.folder.join(name);
        if kept.exists() {
            return Ok(kept);
        }
        let scratch = self.sh.create_temp_dir()?;
        let _inside = self.sh.push_dir(scratch.path());
        let download = || -> Result<()> {
            let download = self.apt("apt-get").args(["download", "-qq", &package()?]);
            Ok(download.quiet().ignore_stderr().run()?)
        };
        eprintln!("Fetching {name}.");
        if download().is_err() {
            // The lists are missing or out of date.
            let own_lists = !self.options.is_empty();
            let apt =
                if own_lists { self.apt("apt-get") } else { root::command(self.sh, "apt-get") };
            apt.args(["update", "-qq"]).quiet().run()?;
            download()?;
        }
        let unpack = r#"dpkg-deb --fsys-tarfile ./*.deb | tar -xO --wildcards "$0" >"$1.part""#;
        let unpack = format!(r#"{unpack} && chmod 755 "$1.part" && mv "$1.part" "$1""#);
        cmd!(self.sh, "sh -c {unpack} {file} {kept}").quiet().run()?;
        Ok(kept)
    }

    fn apt(&self, tool: &str) -> Cmd<'a> {
        self.sh.cmd(tool).args(&self.options)
    }
}

pub fn mirror(sh: &Shell) -> Result<String> {
    let (format, label) = ("$(REPO_URI)", "Label: Debian");
    let uris = cmd!(sh, "apt-get indextargets --format {format} {label}").read()?;
    Ok(uris.lines().next().context("apt knows no Debian mirror; run `apt-get update`")?.into())
}
