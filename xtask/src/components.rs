//! Installing the software that Debian 12 does not package.

use anyhow::{Context, Result};
use lockmon_tests::{COMPONENTS, Component};
use xshell::{Shell, cmd};

use crate::vm::debian;
use crate::{packages, root};

#[derive(Debug)]
enum Source {
    CondaForge(&'static [&'static str]),
    /// CPython 3.N from conda-forge.
    Python(u8),
    PyPi(&'static str),
    /// A Debian release, and packages beyond its minimum.
    Debian(&'static str, &'static [&'static str]),
}

fn source(component: Component) -> Source {
    match component {
        Component::Glibc2_17 => Source::CondaForge(&["sysroot_linux-64=2.17", "libgcc"]),
        Component::Glibc2_28 => Source::CondaForge(&["sysroot_linux-64=2.28", "libgcc"]),
        Component::Glibc2_34 => Source::CondaForge(&["sysroot_linux-64=2.34", "libgcc"]),
        // Only gfortran 15 and later can read its Fortran modules.
        Component::Mpich5 => Source::CondaForge(&["mpich=5.0", "gfortran_impl_linux-64=15"]),
        Component::OpenMpi5 => Source::CondaForge(&["openmpi=5.0"]),
        Component::Python(minor) => Source::Python(minor),
        Component::FreeThreadedPython => {
            Source::CondaForge(&["python=3.13", "python-freethreading"])
        }
        Component::PySpy => Source::CondaForge(&["py-spy"]),
        Component::PythonPackages => Source::CondaForge(&[
            "python=3.12",
            "pytorch-cpu",
            "libblas=*=*openblas",
            "numpy",
            "ipykernel",
            "mpi4py",
            "mpich=4",
        ]),
        Component::CargoDeny => Source::CondaForge(&["cargo-deny=0.19"]),
        Component::IntelMpi => Source::PyPi("impi-devel==2021.17.2"),
        Component::Debian13 => Source::Debian(
            "trixie",
            &[
                "curl",
                "iproute2",
                "libc6-dev",
                "liblua5.1-0",
                "munge",
                "slurm-client",
                "slurmctld",
                "slurmd",
                "systemd",
            ],
        ),
    }
}

pub fn install_missing(sh: &Shell, components: &[Component]) -> Result<()> {
    for &component in components {
        let source = source(component);
        let (recipe, stamp) = (format!("{source:?}"), component.stamp());
        if sh.read_file(&stamp).is_ok_and(|installed| installed == recipe) {
            continue;
        }
        eprintln!("Installing {}.", component.folder().display());
        install(sh, component, &source)
            .with_context(|| format!("cannot install {}", component.folder().display()))?;
        root::command(sh, "tee").arg(stamp).stdin(recipe).ignore_stdout().quiet().run()?;
    }
    Ok(())
}

fn install(sh: &Shell, component: Component, source: &Source) -> Result<()> {
    let folder = component.folder();
    // Only root may write there, since root runs what is in it.
    let as_root = |program: &str| {
        root::command(sh, "sh").args(["-c", r#"umask 022 && exec "$@""#, "sh", program]).quiet()
    };
    as_root("mkdir").args(["-p", COMPONENTS]).run()?;
    as_root("rm").args(["-rf", "--one-file-system"]).args([&component.stamp(), &folder]).run()?;
    let from_conda_forge = |specs: &[&str]| {
        let micromamba = cmd!(sh, "which micromamba").read().context(
            "it comes from conda-forge; put micromamba (https://mamba.readthedocs.io) on the PATH",
        )?;
        let create = "create --quiet --yes --override-channels --channel=conda-forge --prefix";
        anyhow::Ok(as_root(&micromamba).args(create.split(' ')).arg(&folder).args(specs).run()?)
    };
    match *source {
        Source::CondaForge(specs) => from_conda_forge(specs)?,
        Source::Python(minor) => from_conda_forge(&[&format!("python=3.{minor}")])?,
        Source::PyPi(spec) => {
            packages::install_missing(sh, &["python3-pip"])?;
            let pip =
                "-m pip install --quiet --ignore-installed --no-warn-script-location --prefix";
            // Debian's pip would otherwise add `local` to the prefix.
            let python = as_root("env").args(["DEB_PYTHON_INSTALL_LAYOUT=deb", "/usr/bin/python3"]);
            python.args(pip.split(' ')).arg(&folder).arg(spec).run()?;
        }
        Source::Debian(release, wanted) => {
            packages::install_missing(sh, &["mmdebstrap"])?;
            let bootstrap = as_root("unshare").args(["--mount", "mmdebstrap", "--quiet"]);
            let options = [
                "--variant=essential".into(),
                "--dpkgopt=force-unsafe-io".into(),
                "--dpkgopt=path-exclude=/usr/share/doc/*".into(),
                "--dpkgopt=path-exclude=/usr/share/locale/*".into(),
                r#"--customize-hook=touch "$1/etc/hosts""#.into(),
                format!("--include={}", wanted.join(",")),
            ];
            bootstrap.args(options).arg(release).arg(&folder).arg(debian::mirror(sh)?).run()?;
        }
    }
    Ok(())
}
