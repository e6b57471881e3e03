//! From a user's name to their ID.

use std::process::{Command, Stdio};

pub fn uid(name: &str) -> Option<u32> {
    // A static binary cannot load the modules that reach LDAP or SSSD, but the system's getent can.
    let is_static = cfg!(target_feature = "crt-static");
    let known = uzers::get_user_by_name(name).map(|user| user.uid());
    known.or_else(|| is_static.then(|| ask_getent(name))?)
}

fn ask_getent(name: &str) -> Option<u32> {
    let mut getent = Command::new("/usr/bin/getent");
    let output = getent.args(["passwd", "--", name]).stdin(Stdio::null()).output().ok()?;
    // name:password:uid:...
    String::from_utf8_lossy(&output.stdout).split(':').nth(2)?.parse().ok()
}

#[test]
fn getent_agrees_with_libc() {
    for name in ["root", "nobody", "no such user", "--help", ""] {
        assert_eq!(ask_getent(name), uzers::get_user_by_name(name).map(|it| it.uid()), "{name}");
    }
    assert_eq!(ask_getent("root"), Some(0));
}
