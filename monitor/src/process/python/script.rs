//! The script or module that a command line runs.

use crate::process::table;

const MAX_NAME: usize = 64;

/// The script or module, for a process that the kernel calls Python. Otherwise `kernel_name`.
pub fn name_of_process(pid: u32, kernel_name: String) -> String {
    let arguments = kernel_name.contains("python").then(|| table::arguments(pid)).flatten();
    let script = arguments.as_ref().and_then(|all| name(all.split('\0')));
    script.map_or(kernel_name, |it| it.chars().take(MAX_NAME).collect())
}

/// `arguments` start with the interpreter's own name.
pub fn name<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let file_name = |path: &'a str| path.trim_end_matches('/').rsplit('/').next();
    file_name(arguments.next()?).filter(|program| program.contains("python"))?;
    loop {
        let argument = arguments.next()?;
        match argument {
            "-" => return None,
            "--" => return file_name(arguments.next()?),
            "--check-hash-based-pycs" => _ = arguments.next(),
            _ if argument.starts_with("--") => {}
            // Flags can be run together, up to the first that takes a value.
            _ if argument.starts_with('-') => {
                let Some(at) = argument.find(['c', 'm', 'W', 'X']) else { continue };
                let joined = Some(&argument[at + 1..]).filter(|value| !value.is_empty());
                let value = joined.or_else(|| arguments.next())?;
                match argument.as_bytes()[at] {
                    b'c' => return None,
                    b'm' => return Some(value),
                    _ => {}
                }
            }
            _ => return file_name(argument).filter(|name| !name.is_empty()),
        }
    }
}

#[test]
fn options_are_passed_over() {
    for (line, expected) in [
        ("/usr/bin/python3 jobs/train.py --epochs 3", Some("train.py")),
        ("python -uB -X faulthandler -Wignore train.py", Some("train.py")),
        ("python3.11 -um torch.distributed.run train.py", Some("torch.distributed.run")),
        ("python -mhttp.server", Some("http.server")),
        ("python -- -odd.py", Some("-odd.py")),
        ("python -c print(secret) train.py", None),
        ("python - train.py", None),
        ("python -X", None),
        ("gdb train.py", None),
    ] {
        assert_eq!(name(line.split(' ')), expected, "{line}");
    }
}
