//! Tests that change the machine, or may bring its kernel down. `cargo xtask systemd` runs them in
//! a virtual one, with the .deb installed.

mod stress;
mod unit;

use lockmon_tests::*;

#[track_caller]
fn open_lab() -> Lab {
    let options = std::fs::read_to_string("/proc/cmdline").unwrap();
    let is_guest = options.contains("systemd.unit=lockmon-tests.service");
    assert!(is_guest, "only for a virtual machine; run `cargo xtask systemd`");
    assert!(std::thread::available_parallelism().unwrap().get() >= 2);
    Lab::exclusive()
}
