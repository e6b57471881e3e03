//! Installs, upgrades and removes each package under a scratch root, as a site would.

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use super::formats::{Format, tarball_folder};
use super::{OLDER_VERSION, VERSION};
use crate::running::Running;

const CONFIG: &str = "etc/lockmon/lockmon.toml";
const SITE_CONFIG: &str = "schedulers = false\n[defaults]\nlong_hold = \"1s\"\n";
const STATE: &str = "var/lib/lockmon";

/// `older` and `newer` are folders of packages, and `server` is a program that deadlocks.
pub fn run(sh: &Shell, older: &Path, newer: &Path, server: &Path) -> Result<()> {
    let mut server = Running::start(sh.cmd(server))?;
    server.send_line("")?;
    server.wait_for("ready")?;
    for format in Format::ALL {
        let scratch = sh.create_temp_dir()?;
        let _inside = sh.push_dir(scratch.path());
        let site = Site { sh, format, root: scratch.path().into() };
        let name = format.file_name(VERSION);
        site.live(older, newer, &server.pid()).with_context(|| format!("{name} failed"))?;
        println!("{name}: diagnosed a deadlock; an upgrade kept the configuration and incident");
    }
    Ok(())
}

struct Site<'a> {
    sh: &'a Shell,
    format: Format,
    root: PathBuf,
}

impl Site<'_> {
    fn live(&self, older: &Path, newer: &Path, pid: &str) -> Result<()> {
        self.prepare()?;
        self.install(older, OLDER_VERSION)?;
        self.sh.write_file(CONFIG, SITE_CONFIG)?;
        self.save_incident(pid)?;

        self.install(newer, VERSION)?;
        ensure!(self.sh.read_file(CONFIG)? == SITE_CONFIG, "the upgrade changed {CONFIG}");
        let incident = self.last_incident().read()?;
        ensure!(incident.contains("DEADLOCK"), "the incident reads:\n{incident}");
        let inspect = self.monitor().args(["inspect", "--no-daemon", "--pid", pid]);
        let report = inspect.ignore_status().read()?;
        // Source lines show that the symbol helper works, and a note would tell of refused probes.
        ensure!(
            report.starts_with("DEADLOCK")
                && report.contains("batch_server.c:")
                && !report.contains("Note:"),
            "the diagnosis reads:\n{report}"
        );
        let checkup = self.monitor().arg("doctor").ignore_status().output()?;
        ensure!(checkup.status.success(), "{}", String::from_utf8_lossy(&checkup.stdout));
        self.remove()
    }

    fn prepare(&self) -> Result<()> {
        let sh = self.sh;
        if let Format::Rpm = self.format {
            // rpm runs the package's scripts inside the root.
            let libraries = cmd!(sh, "ldd /bin/sh").read()?;
            let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
            cmd!(sh, "cp --parents --dereference /bin/sh {libraries...} .").quiet().run()?;
        }
        Ok(())
    }

    fn install(&self, folder: &Path, version: &str) -> Result<()> {
        let (sh, file) = (self.sh, folder.join(self.format.file_name(version)));
        let install = match self.format {
            // What pressing Enter at dpkg's question does.
            Format::Deb => self.dpkg().args(["--force-confdef", "--install"]).arg(file),
            Format::Rpm => self.rpm().args(["--nodeps", "--upgrade"]).arg(file),
            Format::Tarball => {
                cmd!(sh, "tar -xf {file}").quiet().run()?;
                let script = self.root.join(tarball_folder(version)).join("install.sh");
                sh.cmd(script).env("DESTDIR", &self.root).env("PREFIX", "/usr")
            }
        };
        Ok(install.read().map(drop)?)
    }

    fn remove(&self) -> Result<()> {
        match self.format {
            Format::Deb => self.dpkg().args(["--purge", "lockmon"]).read()?,
            Format::Rpm => self.rpm().args(["--erase", "lockmon"]).read()?,
            Format::Tarball => return Ok(()),
        };
        ensure!(!self.sh.path_exists("usr/bin/monitor"), "the removal left the binary");
        let files = cmd!(self.sh, "find {STATE} -name *.json").read()?;
        ensure!(!files.is_empty(), "the removal took the incidents");
        Ok(())
    }

    fn save_incident(&self, pid: &str) -> Result<()> {
        let daemon = self.monitor().args(["daemon", "--pid", pid, "--config", CONFIG]);
        let _daemon = Running::start(daemon.args([
            "--state-dir",
            STATE,
            "--web.listen-address=127.0.0.1:0",
        ]))?;
        let is_saved = (0..150).any(|_| {
            sleep(Duration::from_millis(200));
            self.last_incident().ignore_stderr().read().is_ok()
        });
        ensure!(is_saved, "the daemon saved no incident in 30 s");
        Ok(())
    }

    fn last_incident(&self) -> Cmd<'_> {
        self.monitor().args(["incidents", "last", "--state-dir", STATE])
    }

    fn monitor(&self) -> Cmd<'_> {
        self.sh.cmd(self.root.join("usr/bin/monitor"))
    }

    fn dpkg(&self) -> Cmd<'_> {
        let root = &self.root;
        cmd!(self.sh, "dpkg --root={root} --log={root}/dpkg.log --force-script-chrootless")
    }

    fn rpm(&self) -> Cmd<'_> {
        let root = &self.root;
        cmd!(self.sh, "rpm --root={root} --dbpath=/var/lib/rpm")
    }
}
