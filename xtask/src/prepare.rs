//! Setting up a fresh machine, with the downloads going on while the compiler works.

use anyhow::{Result, anyhow};
use xshell::Shell;

use crate::{build, matrix, test, vm};

pub fn run(sh: &Shell) -> Result<()> {
    // These can upgrade the C library and the linker, so nothing compiles meanwhile.
    test::install_packages(sh)?;
    vm::systemd::install_packages(sh)?;
    let folder = sh.current_dir();
    let installing = std::thread::spawn(move || {
        let sh = Shell::new()?;
        sh.change_dir(folder);
        matrix::install_ends(&sh)
    });
    let compiled = test::compile(sh);
    installing.join().map_err(|_| anyhow!("the installation was cut short"))??;
    compiled.and_then(|()| build::static_binary(sh)).map(drop)
}
