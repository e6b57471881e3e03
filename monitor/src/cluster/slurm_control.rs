//! What the daemon asks of Slurm's controller, and tells it. Nothing here ends or alters a job.

use super::{Allocation, run, slurm};
use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(60);
/// `scontrol` reads at most 4,096 bytes as one line, and would take the rest for a command.
const MAX_LINE_BYTES: usize = 3500;
/// Around our part of an `AdminComment`.
const COMMENT_MARKS: (&str, &str) = ("[lockmon: ", "]");

pub struct Job {
    pub allocation: Allocation,
    /// Names this job alone, as `4711_2` does. An array's own number names all its elements.
    name: String,
    pub cpus: u32,
    pub elapsed: Option<Duration>,
    /// None without a time limit.
    pub time_left: Option<Duration>,
}

/// Who else could watch a command line on this node.
#[derive(Clone, Copy, PartialEq)]
pub enum Onlookers {
    None,
    Some,
}

impl Job {
    /// None if the controller knows no such job of this user's.
    pub fn find(id: u32, uid: u32) -> Result<Option<Self>> {
        let (id, format) = (id.to_string(), "--format=%i %C %M %L %A %T %U %G %N");
        let listing =
            match ask("squeue", &["--noheader", "--states=all", format, "--jobs", &id], "") {
                Err(error) if error.to_string().contains("Invalid job id") => return Ok(None),
                listing => listing?,
            };
        let row = listing.lines().find(|row| row.split_whitespace().nth(4) == Some(&id));
        let mut fields = row.unwrap_or_default().split_whitespace();
        let Some((name, cpus, elapsed, left)) = fields.next_tuple() else { return Ok(None) };
        let allocation = slurm::allocation(fields)?.filter(|job| job.uid == Some(uid));
        Ok(allocation.filter(|_| slurm::is_id(name)).map(|allocation| Self {
            allocation,
            name: name.into(),
            cpus: cpus.parse().unwrap_or(u32::MAX),
            elapsed: span(elapsed),
            time_left: span(left),
        }))
    }

    /// Writes to the job's stderr. `text` must have no control character but line ends.
    ///
    /// Any user can read a command line, and `scontrol` takes only single lines from its stdin.
    pub fn notify(&self, text: &str, onlookers: Onlookers) -> Result<()> {
        let (id, text) = (&self.allocation.id, text.trim_end());
        match onlookers {
            Onlookers::None => ask("scontrol", &["notify", id, &format!("lockmon: {text}")], ""),
            Onlookers::Some => ask("scontrol", &[], &format!("notify {id} {}\n", one_word(text))),
        }
        .map(drop)
    }

    /// Puts `line` in the place of our earlier one, or after whatever else the comment holds.
    pub fn comment(&self, line: &str) -> Result<()> {
        let options = ["--noheader", "--states=all", "--Format=admin_comment:0", "--jobs"];
        let printed = ask("squeue", &[&options[..], &[&self.name]].concat(), "")?;
        let before = printed.strip_suffix('\n').context("squeue no longer lists the job")?;
        let after = with_line(if before == "(null)" { "" } else { before }, line);
        let settings = [format!("JobId={}", self.name), format!("AdminComment={after}")];
        ask("scontrol", &["update", &settings[0], &settings[1]], "").map(drop)
    }
}

fn ask(program: &str, arguments: &[&str], input: &str) -> Result<String> {
    let output =
        run::to_end(slurm::command(program).args(arguments), input.as_bytes(), DEADLINE)
            .map_err(|error| anyhow!("cannot run {program}: {error}; check the daemon's PATH"))?;
    ensure!(output.status.success(), "{program} says `{}`", output.complaint);
    Ok(output.text)
}

/// "[DAYS-][HOURS:]MINUTES:SECONDS"
fn span(text: &str) -> Option<Duration> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = clock.rsplit(':').zip([1, 60, 3600]).chain([(days, 86400)]);
    let seconds = parts.map(|(part, unit)| Some(u64::from(part.parse::<u32>().ok()?) * unit));
    seconds.sum::<Option<u64>>().map(Duration::from_secs)
}

/// Plain ASCII, since `scontrol` may pass its input through a line editor. It takes few words, and
/// overlooks a quote that begins one.
fn one_word(text: &str) -> String {
    let line = text.lines().map(str::trim).filter(|line| !line.is_empty()).join(" | ");
    let plain = line.chars().map(|it| match it {
        '"' => '\'',
        ' '..='~' => it,
        _ => '?',
    });
    format!("lockmon:\"{}\"", String::from_iter(plain.take(MAX_LINE_BYTES)))
}

fn with_line(comment: &str, line: &str) -> String {
    let (open, close) = COMMENT_MARKS;
    let ours = format!("{open}{line}{close}");
    let parts = comment.split_once(open);
    match parts.and_then(|(before, rest)| Some((before, rest.split_once(close)?.1))) {
        Some((before, after)) => format!("{before}{ours}{after}"),
        None if comment.is_empty() => ours,
        None => format!("{comment} {ours}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_read_as_squeue_prints_them() {
        let seconds = ["0:05", "1:02:03", "2-00:00:01", "UNLIMITED", "INVALID", ""]
            .map(|text| span(text).map(|it| it.as_secs()));
        assert_eq!(seconds, [Some(5), Some(3723), Some(172_801), None, None, None]);
    }

    #[test]
    fn text_cannot_leave_its_word_or_its_line() {
        assert_eq!(one_word("a\"\n\n  shutdown\u{1b}é\r\n"), "lockmon:\"a' | shutdown??\"");
        assert!(one_word(&"x".repeat(9000)).len() < 4000);
    }

    #[test]
    fn a_comment_keeps_the_sites_text_and_has_one_line_of_ours() {
        assert_eq!(with_line("", "a"), "[lockmon: a]");
        assert_eq!(with_line("[site]\n", "a"), "[site]\n [lockmon: a]");
        assert_eq!(with_line("x [lockmon: a] [y]", "b"), "x [lockmon: b] [y]");
    }
}
