//! Which C library a process runs on, which decides how its locks are laid out.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Libc {
    Glibc {
        /// 36 for glibc 2.36; none in a static executable.
        minor: Option<u32>,
    },
    /// musl, Go, or a library that could not be read.
    Other,
}

impl Libc {
    /// A static executable does not give its version, and so may be.
    pub fn may_be_glibc_before(self, release: u32) -> bool {
        matches!(self, Self::Glibc { minor } if minor.is_none_or(|minor| minor < release))
    }
}
