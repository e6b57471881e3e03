//! Runs a command on each of a job's nodes, and gathers the answers that come in time.
//!
//! A user may control the output, so its size is limited, and a launcher's answers are accepted
//! only for the nodes that it was started for.

use super::answer::{self, Answer, Piece};
use super::launcher::Launcher;
use anyhow::{Context, Result};
use itertools::Itertools;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use std::collections::HashMap;
use std::io::{PipeReader, Read};
use std::os::fd::OwnedFd;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_TOTAL_BYTES: usize = 512 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = 4 << 10;
const POLL_PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// For launchers to end by themselves, and again after a signal.
const EXIT_DEADLINE: Duration = Duration::from_secs(1);

/// Why a node gave no report.
#[derive(Debug, PartialEq)]
pub struct Failure {
    pub message: String,
    /// It was still being waited for at the deadline.
    pub timed_out: bool,
}

/// In the order of `nodes`, which must differ. `stop` ends the wait early. `max_memory` is what one
/// answer may take once it is parsed.
pub fn ask(
    launcher: &Launcher,
    nodes: &[String],
    remote: &[String],
    timeout: Duration,
    max_memory: usize,
    stop: &AtomicBool,
) -> Result<Vec<Result<answer::NodeView, Failure>>> {
    let deadline = Instant::now() + timeout;
    let mut launches = Launches(Vec::new());
    for nodes in nodes.chunks(launcher.nodes_per_command(nodes.len())) {
        launches.0.push(Launch::start(launcher, nodes, remote, max_memory).with_context(|| {
            format!("cannot run {} for {}; is it on the PATH?", launcher.program(), nodes[0])
        })?);
    }
    let (mut room, mut buffer) = (MAX_TOTAL_BYTES, vec![0; 64 << 10]);
    while Instant::now() < deadline && !stop.load(Ordering::Relaxed) {
        let mut pending = launches.0.iter_mut().filter(|it| !it.is_over()).collect_vec();
        if pending.is_empty() {
            break;
        }
        for (launch, stream) in readable(&pending) {
            pending[launch].read(stream, &mut buffer, &mut room);
        }
    }
    Ok(launches.0.iter_mut().flat_map(Launch::outcomes).collect())
}

/// Indexes of a launch and of its stream.
fn readable(launches: &[&mut Launch]) -> Vec<(usize, usize)> {
    let streams = launches.iter().enumerate().flat_map(|(launch, it)| {
        it.streams.iter().enumerate().filter_map(move |(stream, it)| {
            Some(((launch, stream), PollFd::new(it.pipe.as_ref()?, PollFlags::IN)))
        })
    });
    let (places, mut fds): (Vec<_>, Vec<_>) = streams.unzip();
    // After a signal nothing is ready, and the caller looks at its flag.
    let _ = poll(&mut fds, Some(&POLL_PERIOD));
    places.into_iter().zip(fds).filter(|(_, fd)| !fd.revents().is_empty()).map(|it| it.0).collect()
}

/// One running launcher.
struct Launch {
    child: Child,
    /// Its stdout and stderr.
    streams: [Stream; 2],
    inbox: Inbox,
}

struct Stream {
    /// None after its end.
    pipe: Option<PipeReader>,
    unfinished_line: Vec<u8>,
}

impl Launch {
    fn start(
        launcher: &Launcher,
        nodes: &[String],
        remote: &[String],
        max_memory: usize,
    ) -> Result<Self> {
        let mut command = launcher.command(nodes, remote)?;
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let pipes =
            [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        let streams =
            pipes.map(|it| Stream { pipe: it.map(Into::into), unfinished_line: Vec::new() });
        Ok(Self {
            child,
            streams,
            inbox: Inbox { max_memory, ..Inbox::new(launcher.clone(), nodes) },
        })
    }

    fn is_over(&self) -> bool {
        self.inbox.unanswered == 0 || self.streams.iter().all(|stream| stream.pipe.is_none())
    }

    fn read(&mut self, stream: usize, buffer: &mut [u8], room: &mut usize) {
        let Stream { pipe, unfinished_line: line } = &mut self.streams[stream];
        let length = pipe.as_mut().and_then(|pipe| pipe.read(buffer).ok()).unwrap_or(0);
        pipe.take_if(|_| length == 0);
        let bytes = if length == 0 { b"\n" } else { &buffer[..length] };
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(part);
            if line.ends_with(b"\n") || line.len() > MAX_LINE_BYTES {
                self.inbox.add(String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']), room);
                line.clear();
            }
        }
    }

    fn outcomes(&mut self) -> Vec<Result<answer::NodeView, Failure>> {
        let timed_out = !self.is_over();
        self.inbox.outcomes(timed_out)
    }
}

struct Launches(Vec<Launch>);

impl Drop for Launches {
    /// On SIGTERM, `srun` cancels its own step and nothing else.
    fn drop(&mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            let deadline = Instant::now() + EXIT_DEADLINE;
            while !self.0.is_empty() && Instant::now() < deadline {
                self.0.retain_mut(|launch| matches!(launch.child.try_wait(), Ok(None)));
                std::thread::sleep(Duration::from_millis(5));
            }
            for launch in &self.0 {
                // It may have ended just now.
                let _ = kill_process_group(Pid::from_child(&launch.child), signal);
            }
        }
    }
}

/// What has been heard from the nodes of one launcher.
struct Inbox {
    launcher: Launcher,
    indexes: HashMap<String, usize>,
    nodes: Vec<NodeOutput>,
    unanswered: usize,
    max_memory: usize,
    /// Output that is no answer, and names no node.
    message: String,
}

#[derive(Default)]
struct NodeOutput {
    text: String,
    memory: usize,
    answer: Option<Answer>,
    message: String,
}

impl Inbox {
    fn new(launcher: Launcher, nodes: &[String]) -> Self {
        Self {
            launcher,
            indexes: nodes.iter().cloned().zip(0..).collect(),
            nodes: nodes.iter().map(|_| NodeOutput::default()).collect(),
            unanswered: nodes.len(),
            max_memory: usize::MAX,
            message: String::new(),
        }
    }

    /// `room` is how many more bytes of answers all nodes together may send.
    fn add(&mut self, line: &str, room: &mut usize) {
        let (index, line) = self.sender(line);
        let Some(heard) = index.map(|index| &mut self.nodes[index]) else {
            return append(&mut self.message, line);
        };
        let Some(Piece { text, .. }) = Piece::of(line) else {
            return append(&mut heard.message, line);
        };
        if heard.answer.is_some() {
            return;
        }
        heard.memory += answer::memory(text);
        heard.answer = if text.is_empty() {
            Some(answer::decode(&heard.text))
        } else if heard.memory > self.max_memory {
            Some(Err("its answer is too large for the daemon; run `monitor job`".into()))
        } else if text.len() > (MAX_ANSWER_BYTES - heard.text.len()).min(*room) {
            Some(Err("its answer is over 64 MiB, or all together are over 512 MiB".into()))
        } else {
            *room -= text.len();
            heard.text += text;
            return;
        };
        heard.text = String::new();
        self.unanswered -= 1;
    }

    /// The node that a line is from, and the line as that node wrote it.
    fn sender<'a>(&self, line: &'a str) -> (Option<usize>, &'a str) {
        let index = |node: &str| self.indexes.get(node).copied();
        match self.launcher {
            Launcher::Ssh => (Some(0), line),
            Launcher::Pdsh => {
                // Its own remarks on a node come as "pdsh@HOST: NODE: ...".
                let remark = line.strip_prefix("pdsh@").and_then(|it| it.split_once(": "));
                let labelled = remark.map_or(line, |(_, rest)| rest).split_once(": ");
                let known = labelled.and_then(|(node, rest)| Some((Some(index(node)?), rest)));
                known.unwrap_or((None, line))
            }
            _ => (Piece::of(line).and_then(|piece| index(piece.node)), line),
        }
    }

    fn outcomes(&mut self, timed_out: bool) -> Vec<Result<answer::NodeView, Failure>> {
        let outcome = |heard: NodeOutput| match heard.answer {
            Some(answer) => answer.map_err(|message| {
                let message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into();
                Failure { message, timed_out: false }
            }),
            None => {
                let silence = match timed_out {
                    true => "it did not answer in time; try a longer --timeout",
                    false if heard.message.is_empty() && self.message.is_empty() => {
                        "the launcher ended without a word"
                    }
                    false => "",
                };
                let parts = [&*heard.message, &self.message, silence];
                let message = parts.into_iter().filter(|part| !part.is_empty()).join("; ");
                Err(Failure { message, timed_out })
            }
        };
        self.nodes.drain(..).map(outcome).collect()
    }
}

fn append(message: &mut String, line: &str) {
    let (line, room) = (line.trim(), MAX_MESSAGE_BYTES.saturating_sub(message.len()));
    if line.is_empty() || room == 0 {
        return;
    }
    if !message.is_empty() {
        *message += "; ";
    }
    *message += &line[..line.floor_char_boundary(room)];
    if line.len() > room {
        *message += " ...";
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::types::Report;

    fn lines(node: &str, note: &str) -> String {
        let report = Report { notes: vec![note.repeat(500)], ..Report::default() };
        answer::encode(node, &Ok(answer::NodeView { report, ..Default::default() })).unwrap()
    }

    /// For n1 and n2: the start of each one's note, or its failure.
    fn hear(launcher: Launcher, output: &str, mut room: usize) -> Vec<String> {
        let mut inbox = Inbox::new(launcher, &["n1".into(), "n2".into()]);
        output.lines().for_each(|line| inbox.add(line, &mut room));
        let words = inbox.outcomes(false).into_iter().map(|outcome| match outcome {
            Ok(view) => view.report.notes.concat().chars().take(3).collect(),
            Err(failure) => failure.message,
        });
        words.collect()
    }

    #[test]
    fn answers_survive_interleaving_and_noise_and_the_first_counts() {
        let (one, two) = (lines("n1", "één"), lines("n2", "two"));
        let mixed = one.lines().interleave(two.lines()).join("\nbanner\n");
        let output = format!("{}{mixed}\n{}", lines("n3", "odd"), lines("n1", "bad"));
        assert_eq!(hear(Launcher::UnallocatedStep, &output, usize::MAX), ["één", "two"]);
    }

    #[test]
    fn a_short_answer_that_would_swell_in_memory_is_refused() {
        let inbox = Inbox::new(Launcher::Ssh, &["n1".into()]);
        let (mut inbox, mut room) = (Inbox { max_memory: 100_000, ..inbox }, usize::MAX);
        inbox.add(&format!("lockmon\tn1\t{}", "{},".repeat(1000)), &mut room);
        assert!(inbox.outcomes(false).remove(0).is_err_and(|it| it.message.contains("too large")));
    }

    #[test]
    fn under_pdsh_a_node_cannot_speak_for_another() {
        let forged = lines("n2", "one").lines().map(|line| format!("n1: {line}\n")).join("");
        let output = forged + "n2: no route\npdsh@head: n2: ssh exited with exit code 255\n";
        let heard = hear(Launcher::Pdsh, &output, usize::MAX);
        assert_eq!(heard, ["one", "no route; ssh exited with exit code 255"]);
    }

    #[test]
    fn answers_and_messages_are_limited() {
        let output = lines("n1", "one") + &"chatter\n".repeat(10_000);
        let heard = hear(Launcher::UnallocatedStep, &output, 1000);
        assert!(
            heard[0].contains("is over") && heard[1].len() < 2 * MAX_MESSAGE_BYTES,
            "{heard:?}"
        );
    }

    #[test]
    fn fuzz_launcher_output() {
        let seed = format!("{}srun: error: n2: task 1: Exited\n", lines("n1", "a"));
        crate::fuzz::text(500, &[&seed], |text| {
            hear(Launcher::Pdsh, text, usize::MAX);
            hear(Launcher::UnallocatedStep, text, usize::MAX)[0] == "aaa"
        });
    }
}
