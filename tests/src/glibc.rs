//! Building a program for another release of glibc.

use crate::Component;

/// The values of `GLIBC`. Without it, programs use this machine's.
pub const GLIBCS: [(&str, Component); 4] = [
    ("2.17", Component::Glibc2_17),
    ("2.28", Component::Glibc2_28),
    ("2.34", Component::Glibc2_34),
    ("2.41", Component::Debian13),
];

/// Compiler flags that link against the glibc that `GLIBC` names, and run on it.
pub fn flags() -> Vec<String> {
    let Ok(version) = std::env::var("GLIBC") else { return Vec::new() };
    let known = GLIBCS.iter().find(|it| it.0 == version);
    let (_, component) = known.unwrap_or_else(|| panic!("GLIBC={version} is none of {GLIBCS:?}"));
    let (root, runtime, link_time) = match component {
        Component::Debian13 => {
            (component.require(), "usr/lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")
        }
        _ => (component.require().join("x86_64-conda-linux-gnu/sysroot"), "lib64", "usr/lib64"),
    };
    // Cancelling a thread loads libgcc_s, and this machine's needs a newer glibc.
    let libgcc = component.folder().join("lib");
    let (root, libgcc) = (root.display(), libgcc.display());
    vec![
        format!("--sysroot={root}"),
        format!("-B{root}/{link_time}"),
        format!("-L{root}/{link_time}"),
        format!("-Wl,--dynamic-linker={root}/{runtime}/ld-linux-x86-64.so.2"),
        // Unlike RUNPATH, RPATH also applies to what the libraries load.
        format!("-Wl,--disable-new-dtags,-rpath={root}/{runtime}:{libgcc}"),
        "-ldl".into(),
    ]
}
