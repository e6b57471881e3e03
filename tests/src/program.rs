//! Compiling the programs in `programs/`.

use std::env;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use xshell::cmd;

use crate::{Lab, glibc};

pub struct Program {
    source: PathBuf,
    compiler: PathBuf,
    flags: Vec<&'static str>,
}

const C_FLAGS: [&str; 6] = ["-O2", "-g", "-pthread", "-Wall", "-Wextra", "-Werror"];

impl Program {
    pub fn new(file: &str) -> Self {
        let source = Self::source(file);
        let (compiler, flags) = match file.rsplit_once('.') {
            Some((_, "rs")) => {
                let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
                (rustc, vec!["-g", "--edition=2024", "-Dwarnings"])
            }
            Some((_, "cpp")) => ("g++".into(), C_FLAGS.into()),
            _ if file.starts_with("musl_") => ("musl-gcc".into(), C_FLAGS.into()),
            _ => ("gcc".into(), C_FLAGS.into()),
        };
        Self { source, compiler, flags }
    }

    pub fn source(file: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(file)
    }

    /// Adds compiler flags, which override the default ones.
    pub fn flags(mut self, flags: &'static str) -> Self {
        self.flags.extend(flags.split_whitespace());
        self
    }

    pub fn build(&self, lab: &Lab) -> PathBuf {
        let Self { source, compiler, flags } = self;
        let folder = lab.create_folder("bin");
        let binary = folder.join(source.file_stem().unwrap());
        // A virtual machine has no compiler.
        if let Some(prebuilt) = env::var_os("PREBUILT_PROGRAMS") {
            assert_eq!(flags[..], C_FLAGS, "only plain C programs are built beforehand");
            let original = Path::new(&prebuilt).join(source.file_stem().unwrap());
            lab.sh.copy_file(original, &binary).unwrap();
            return binary;
        }
        // Under sudo, compile as the user who asked for the tests.
        let user = env::var("SUDO_UID").unwrap_or("0".into());
        chown(&folder, user.parse().ok(), None).unwrap();
        let compile = cmd!(lab.sh, "setpriv --reuid={user} {compiler} {flags...} {source}");
        lab.run(compile.arg("-o").arg(&binary).args(glibc::flags()));
        binary
    }
}
