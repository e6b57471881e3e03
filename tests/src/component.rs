//! Software that Debian 12 does not package, which `cargo xtask matrix` installs.

use std::path::{Path, PathBuf};

/// Outside the workspace, since the tests run these programs as other users too.
pub const COMPONENTS: &str = "/var/cache/lockmon-tests";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Component {
    Glibc2_17,
    Glibc2_28,
    Glibc2_34,
    /// A root file system with glibc 2.41, Slurm 24.11 and systemd.
    Debian13,
    Mpich5,
    OpenMpi5,
    IntelMpi,
    /// CPython 3.N.
    Python(u8),
    FreeThreadedPython,
    PySpy,
    /// A Python with PyTorch, mpi4py and a Jupyter kernel.
    PythonPackages,
    CargoDeny,
}

impl Component {
    pub fn folder(self) -> PathBuf {
        Path::new(COMPONENTS).join(match self {
            Self::Python(minor) => return Path::new(COMPONENTS).join(format!("python-3.{minor}")),
            Self::FreeThreadedPython => "python-free-threaded",
            Self::PySpy => "py-spy",
            Self::PythonPackages => "python-packages",
            Self::CargoDeny => "cargo-deny",
            Self::Glibc2_17 => "glibc-2.17",
            Self::Glibc2_28 => "glibc-2.28",
            Self::Glibc2_34 => "glibc-2.34",
            Self::Debian13 => "debian-13",
            Self::Mpich5 => "mpich-5",
            Self::OpenMpi5 => "openmpi-5",
            Self::IntelMpi => "intel-mpi",
        })
    }

    /// Written last by the installer, and holds what it was asked to install.
    pub fn stamp(self) -> PathBuf {
        self.folder().with_added_extension("installed")
    }

    /// Its folder, for a test that cannot run without it.
    #[track_caller]
    pub fn require(self) -> PathBuf {
        assert!(self.stamp().exists(), "{self:?} is not installed; run `cargo xtask matrix`");
        self.folder()
    }
}
