//! Lists of hosts, as people type them and as launchers save them.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use std::io::Read;
use std::path::Path;

pub const MAX_HOSTS: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 253;
/// A PBS node file has a line for each CPU.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// A name that no shell or launcher can take for anything else.
pub fn checked(name: &str) -> Result<String> {
    let is_plain = name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
        && name.len() <= MAX_NAME_BYTES;
    let shown = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    ensure!(is_plain, "`{shown}` is no host name; use letters, digits, dots, `-` and `_`");
    Ok(name.into())
}

/// `n1,rack[1-2]-n[01-16,20]`, with commas or spaces between the names.
pub fn expand(list: &str) -> Result<Vec<String>> {
    let mut in_brackets = false;
    let patterns = list.split(|it: char| {
        in_brackets = it == '[' || in_brackets && it != ']';
        !in_brackets && (it == ',' || it.is_whitespace())
    });
    let mut hosts = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        hosts.extend(expand_pattern(pattern)?);
        check_count(hosts.len())?;
    }
    Ok(hosts)
}

/// One host a line, as in `$PBS_NODEFILE` or an MPI host file: `n1`, `n1:4` or `n1 slots=4`.
pub fn read(file: &Path) -> Result<Vec<String>> {
    let read = || -> Result<Vec<String>> {
        let mut bytes = Vec::new();
        let size = std::fs::File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(size as u64 <= MAX_FILE_BYTES, "it is over 64 MiB; is it the right file?");
        parse_file(str::from_utf8(&bytes).ok().context("it is not UTF-8 text; save it as UTF-8")?)
    };
    read().with_context(|| format!("cannot use the host file {}", file.display()))
}

fn parse_file(text: &str) -> Result<Vec<String>> {
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
    let words = lines.filter_map(|line| line.split('#').next()).flat_map(str::split_whitespace);
    let names = words.filter(|it| !it.contains('=')).filter_map(|it| it.split(':').next());
    expand(&names.unique().join(","))
}

fn expand_pattern(pattern: &str) -> Result<Vec<String>> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((text, after)) = rest.split_once('[') {
        let (ranges, after) =
            after.split_once(']').with_context(|| format!("`{pattern}` lacks a `]`; add it"))?;
        let numbers = numbers(ranges)?;
        check_count(names.len().saturating_mul(numbers.len()))?;
        let longer = names.iter().cartesian_product(&numbers);
        names =
            longer.map(|(name, number)| checked(&format!("{name}{text}{number}"))).try_collect()?;
        rest = after;
    }
    names.iter().map(|name| checked(&format!("{name}{rest}"))).collect()
}

/// `01-03,7` gives 01, 02, 03 and 7.
fn numbers(ranges: &str) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        let bounds = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
        let (first, last) = bounds
            .filter(|(first, last)| first <= last && width <= MAX_NAME_BYTES)
            .with_context(|| format!("`{range}` is no range; write one such as 1-4 or 01-16"))?;
        check_count(numbers.len() + (last - first) as usize + 1)?;
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn check_count(hosts: usize) -> Result<()> {
    ensure!(hosts <= MAX_HOSTS, "that is over {MAX_HOSTS} hosts; name only the job's own");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        let hosts = expand("a, r[1-2]-n[09-10]  b[7,9].site,").unwrap().join(" ");
        assert_eq!(hosts, "a r1-n09 r1-n10 r2-n09 r2-n10 b7.site b9.site");
    }

    #[test]
    fn every_launchers_file_is_read() {
        let text =
            "\u{feff}n1\r\nn1\r\n\r\n# spare\r\nn2:4\n  n3 slots=4 max_slots=8 # big\rn[4-5]";
        assert_eq!(parse_file(text).unwrap(), ["n1", "n2", "n3", "n4", "n5"]);
    }

    #[test]
    fn what_a_shell_or_launcher_would_interpret_is_refused() {
        for list in ["n1;id", "$(id)", "-oProxyCommand=x", "root@n1", "exec:n1", "^file", "n%h"] {
            assert!(expand(list).unwrap_err().to_string().contains("no host name"), "{list}");
        }
        for (list, cause) in [
            ("n[1-2", "lacks"),
            ("n[2-1]", "no range"),
            ("n[1-4000000000]", "over 65536"),
            ("n[1-999][1-999]", "over 65536"),
        ] {
            assert!(expand(list).unwrap_err().to_string().contains(cause), "{list}");
        }
    }

    #[test]
    fn fuzz_host_lists() {
        crate::fuzz::text(1000, &["n1,rack[1-2]-n[01-16,20]", "n1 slots=4\nn2:4 # b\n"], |text| {
            let Ok(hosts) = parse_file(text) else { return false };
            assert!(hosts.len() <= MAX_HOSTS && hosts.iter().all(|it| checked(it).is_ok()));
            true
        });
    }
}
