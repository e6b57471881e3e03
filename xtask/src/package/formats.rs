//! From the tree of files to each kind of package.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::tree::{copy, set_modes};

#[derive(Clone, Copy)]
pub enum Format {
    Deb,
    Rpm,
    Tarball,
}

impl Format {
    pub const ALL: [Format; 3] = [Format::Deb, Format::Rpm, Format::Tarball];

    pub fn file_name(self, version: &str) -> String {
        match self {
            Format::Deb => format!("lockmon_{version}-1_amd64.deb"),
            Format::Rpm => format!("lockmon-{version}-1.x86_64.rpm"),
            Format::Tarball => format!("{}.tar.gz", tarball_folder(version)),
        }
    }

    pub fn write(self, sh: &Shell, tree: &Path, version: &str, folder: &Path) -> Result<()> {
        let (scratch, file) = (sh.create_temp_dir()?, folder.join(self.file_name(version)));
        let write = match self {
            Format::Deb => deb,
            Format::Rpm => rpm,
            Format::Tarball => tarball,
        };
        write(sh, tree, version, scratch.path(), &file)
    }
}

pub fn tarball_folder(version: &str) -> String {
    format!("lockmon-{version}-x86_64")
}

fn deb(sh: &Shell, tree: &Path, version: &str, scratch: &Path, file: &Path) -> Result<()> {
    let root = scratch.join("root");
    copy(sh, tree, &root)?;
    copy(sh, Path::new("packaging/deb"), &root.join("DEBIAN"))?;
    let _inside = sh.push_dir(&root);
    // Debian's zsh looks elsewhere than everyone else's.
    cmd!(sh, "mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions").quiet().run()?;
    let sums = cmd!(sh, "find usr -type f -exec md5sum '{}' +").read()?;
    sh.write_file("DEBIAN/md5sums", sums + "\n")?;
    let usage = cmd!(sh, "du --summarize --apparent-size -k {tree}").read()?;
    let size = usage.split_whitespace().next().context("du printed no size")?;
    let control = sh.read_file("DEBIAN/control")?;
    let control = control.replace("@VERSION@", version).replace("@KIBIBYTES@", size);
    sh.write_file("DEBIAN/control", control)?;
    set_modes(sh, &root)?;
    // Ubuntu's dpkg-deb would choose zstd, which Debian 11 cannot unpack.
    let build = cmd!(sh, "dpkg-deb --root-owner-group -Zxz -z2 --build . {file}");
    Ok(build.quiet().ignore_stdout().run()?)
}

fn rpm(sh: &Shell, tree: &Path, version: &str, scratch: &Path, file: &Path) -> Result<()> {
    set_modes(sh, tree)?;
    let definitions = [
        format!("lockmon_version {version}"),
        format!("tree {}", tree.display()),
        format!("_topdir {}", scratch.display()),
        format!("_dbpath {}/database", scratch.display()),
        "_buildhost localhost".into(),
    ];
    let definitions = definitions.iter().flat_map(|it| ["--define", it]);
    let spec = "packaging/rpm/lockmon.spec";
    cmd!(sh, "rpmbuild -bb --quiet --target x86_64 {definitions...} {spec}").quiet().run()?;
    let built = scratch.join("RPMS/x86_64").join(Format::Rpm.file_name(version));
    Ok(sh.copy_file(built, file)?)
}

/// `bin`, `lib` and `share` are at the top, for any prefix.
fn tarball(sh: &Shell, tree: &Path, version: &str, scratch: &Path, file: &Path) -> Result<()> {
    let name = tarball_folder(version);
    let top = scratch.join(&name);
    copy(sh, &tree.join("usr"), &top)?;
    copy(sh, &tree.join("etc"), &top.join("etc"))?;
    copy(sh, Path::new("packaging/tarball/install.sh"), &top.join("install.sh"))?;
    set_modes(sh, &top)?;
    let owned = ["--owner=0", "--group=0", "--numeric-owner", "--sort=name"];
    Ok(cmd!(sh, "tar {owned...} -C {scratch} -czf {file} {name}").quiet().run()?)
}

#[test]
fn the_tarball_installs_under_any_prefix_and_keeps_a_configuration() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(""));
    let scratch = sh.create_temp_dir()?;
    let (tree, unit) = (scratch.path().join("tree"), "lib/systemd/system/lockmon.service");
    copy(&sh, Path::new("packaging/lockmon.service"), &tree.join("usr").join(unit))?;
    let script = "share/lockmon/unkillable-step";
    copy(&sh, Path::new("packaging/unkillable-step"), &tree.join("usr").join(script))?;
    for file in ["usr/bin/monitor", "usr/share/page", "etc/default/lockmon", "etc/lockmon/a.toml"] {
        sh.write_file(tree.join(file), "shipped")?;
    }
    Format::Tarball.write(&sh, &tree, "1", scratch.path())?;

    sh.change_dir(scratch.path());
    sh.write_file("root/etc/lockmon/a.toml", "the site's")?;
    cmd!(sh, "tar -xf lockmon-1-x86_64.tar.gz").run()?;
    cmd!(sh, "env DESTDIR=root PREFIX=/opt/lockmon lockmon-1-x86_64/install.sh").read()?;
    assert_eq!(sh.read_file("root/etc/lockmon/a.toml")?, "the site's");
    assert_eq!(sh.read_file("root/etc/default/lockmon")?, "shipped");
    assert_eq!(sh.read_file("root/opt/lockmon/bin/monitor")?, "shipped");
    cmd!(sh, "test -x root/opt/lockmon/{script}").quiet().run()?;
    assert!(sh.read_file(format!("root/opt/lockmon/{script}"))?.contains("exec /opt/lockmon/bin/"));
    let unit = sh.read_file(format!("root/opt/lockmon/{unit}"))?;
    assert!(
        unit.contains("=/opt/lockmon/bin/monitor daemon") && !unit.contains("/usr/bin/monitor")
    );
    Ok(())
}
