//! Requests, from the bytes on a socket to the reply. Each is made by root and by another user.
//!
//! An input means the same on any machine. Its PID namespace is 0 for ours. An odd PID stands for
//! this process, which is watched, and an even one for no process.

use super::privacy::Peer;
use super::protocol::{self, Envelope, MAX_REQUEST_BYTES, Processes, Reply, Request, VERSION};
use super::server;
use crate::cluster::errand::{Errand, Offer, Turn};
use crate::daemon::config::{Config, Overrides};
use crate::daemon::group::Handle;
use crate::daemon::{Shared, incidents};
use crate::fuzz::mutator::Format;
use crate::fuzz::{Target, assert_harmless};
use crate::process::table;
use crate::session::Session;
use anyhow::{Result, bail};
use monitor_core::job_record::Topic;
use monitor_core::observation::process::Process;
use monitor_core::report::answer::Answer;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

pub const TARGET: Target = Target { name: "socket", format: Format::Json, seeds, parse };

const ROOT: Peer = Peer { uid: 0, gid: 0 };
/// Owns no process.
const STRANGER: Peer = Peer { uid: 3_999_999, gid: 3_999_999 };
/// Above the kernel's limit.
const NO_PID: u32 = 1 << 29;
const OWN_NAME: &str = "not for strangers";

static DAEMON: LazyLock<Shared> = LazyLock::new(|| Shared {
    start_watch: Box::new(|_, _| bail!("nothing is watched")),
    config: Mutex::new(Arc::new(Config::parse("", &Overrides::default()).unwrap())),
    claims: Mutex::default(),
    groups: Mutex::new(vec![Handle::watching(std::process::id()).into()]),
    guests: Mutex::default(),
    metrics: Mutex::default(),
    incidents: incidents::Recorder::start(None, 0).unwrap(),
    reporters: Mutex::default(),
    ready: true.into(),
});

/// A real deadlock, and this process.
static ANSWER: LazyLock<Answer> = LazyLock::new(|| {
    let path =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../monitor-core/tests/captures/deadlock.capture");
    let mut report = Session::replay(path.as_ref()).unwrap().finish().unwrap();
    let pid = std::process::id();
    let start_ticks = table::stat(pid).unwrap().starttime;
    report.processes.push(Process {
        pid,
        start_ticks,
        name: OWN_NAME.into(),
        ..Process::default()
    });
    Answer { report, ..Answer::default() }
});

fn parse(input: &[u8]) -> bool {
    let Ok(mut request) = receive(input) else { return false };
    if let Request::Processes(Processes { pids, .. })
    | Request::Errand { pids, .. }
    | Request::Unkillable { pids, .. } = &mut request
    {
        pids.iter_mut()
            .for_each(|it| *it = if *it % 2 == 1 { std::process::id() } else { *it | NO_PID });
    }
    if let Some(reply) = reply(&request, STRANGER) {
        assert!(!matches!(request, Request::Unkillable { .. }), "only root may save a step");
        assert!(!reply.contains(OWN_NAME), "{reply}");
    }
    reply(&request, ROOT).is_some()
}

fn receive(input: &[u8]) -> Result<Request> {
    let (mut client, server) = UnixStream::pair().unwrap();
    // No more than fits the socket's buffer.
    client.write_all(&input[..input.len().min(4 * MAX_REQUEST_BYTES as usize)]).unwrap();
    drop(client);
    let deadline = Instant::now() + Duration::from_secs(600);
    let mut envelope = protocol::receive(&server, MAX_REQUEST_BYTES, deadline)?;
    envelope.pid_namespace ^= protocol::pid_namespace();
    server::decode(envelope)
}

/// None for a refusal.
fn reply(request: &Request, peer: Peer) -> Option<String> {
    let (group, answer) = (&DAEMON.groups()[0], &*ANSWER);
    let outcome = std::thread::scope(|scope| {
        let server = scope.spawn(|| server::carry_out(request.clone(), peer, &DAEMON));
        while !server.is_finished() {
            group.answer_all(answer);
            std::thread::sleep(Duration::from_micros(50));
        }
        server.join().unwrap()
    });
    let reply = outcome.map_err(|refusal| assert_harmless(&refusal.to_string())).ok()?;
    let line = serde_json::to_string(&reply).unwrap();
    serde_json::from_str::<Reply>(&line).expect("the client must be able to read it");
    Some(line)
}

fn seeds() -> Vec<Vec<u8>> {
    let offer = Offer { topic: Topic::Hang, turn: Turn { rank: 0, tie: 77 } };
    let errand = |Peer { uid, gid }, offer| Request::Errand {
        errand: Errand { job: 7, uid, gid, offer },
        pids: vec![1, 22],
    };
    let requests = [
        Request::Processes(Processes { pids: vec![1], all_threads: true, invite: true }),
        errand(ROOT, None),
        errand(STRANGER, Some(offer)),
        Request::Watched,
        Request::Saved { job: 7 },
        Request::Unkillable { job: 7, step: "batch".into(), pids: vec![1, 22] },
    ];
    let line = |body| serde_json::to_vec(&Envelope { version: VERSION, pid_namespace: 0, body });
    requests.map(|request| line(request).unwrap()).into()
}
