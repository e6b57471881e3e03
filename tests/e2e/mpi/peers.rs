//! The peers, tags and communicators of blocked calls, and the causes that follow from them.

use super::{assert_hang, under_each};
use lockmon_tests::*;
use serde_json::{Value, json};

/// In the order of `mpi_peers.c`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Recv,
    Ssend,
    LargeSend,
    Probe,
    Mprobe,
    Sendrecv,
    SendrecvReplace,
    LargeSendrecv,
    WaitRecv,
    WaitSend,
    Waitall,
    Waitany,
    Barrier,
    Finalize,
    Deadlock,
    SendAndBarrier,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Comm {
    World,
    Duplicate,
    Reversed,
    Parity,
    /// An intercommunicator.
    OtherParity,
}

use Call::*;
use Comm::*;

const POINT_TO_POINT: [Call; 12] = [
    Recv,
    Ssend,
    LargeSend,
    Probe,
    Mprobe,
    Sendrecv,
    SendrecvReplace,
    LargeSendrecv,
    WaitRecv,
    WaitSend,
    Waitall,
    Waitany,
];
const ANY: i32 = -1;

/// What one rank does: the call, its communicator, the peer's rank in that, and the tag.
#[derive(Clone, Copy, Debug)]
struct Part(Call, Comm, i32, i32);

fn command(lab: &Lab, mpi: Mpi, file: &str, flags: &str, parts: &[Part]) -> String {
    let words = parts.iter().map(|it| format!(" {} {} {} {}", it.0 as u8, it.1 as u8, it.2, it.3));
    format!("{}{}", mpi.build(lab, file, flags).display(), String::from_iter(words))
}

/// An overloaded machine gets its verdict before every call is read, and is then asked again.
fn inspect(job: &MpiJob) -> Report {
    let is_read = |report: &Report| {
        let ranks = report.json["jobs"][0]["ranks"].as_array().unwrap();
        ranks.iter().map(|rank| &rank["threads"][0]).all(|thread| {
            let has_nothing_to_read = thread["call"].is_null() || thread["call"] == "MPI_Finalize";
            has_nothing_to_read
                || thread["transfers"].is_array()
                || thread["communicator"].is_object()
        })
    };
    (0..2).map(|_| job.inspect()).find(is_read).unwrap_or_else(|| job.inspect())
}

impl Call {
    fn sends(self) -> bool {
        matches!(self, Ssend | LargeSend | LargeSendrecv | WaitSend)
    }

    fn has_requests(self) -> bool {
        matches!(self, WaitRecv | WaitSend | Waitall | Waitany)
    }
}

impl Comm {
    /// The world ranks of `rank`'s possible peers.
    fn peers(self, rank: usize, size: usize) -> Vec<usize> {
        match self {
            World | Duplicate => (0..size).collect(),
            Reversed => (0..size).rev().collect(),
            Parity => (rank % 2..size).step_by(2).collect(),
            OtherParity => (1 - rank % 2..size).step_by(2).collect(),
        }
    }
}

/// Gives out every call in turn, with random communicators, peers and tags.
struct Dealer {
    mpi: Mpi,
    random: u64,
    dealt: usize,
    /// Of the blocking calls and of the waits for requests: how many were known, and how many made.
    known: [(usize, usize); 2],
}

impl Dealer {
    /// `ROUNDS=N` runs N times as many jobs, and `SEED=N` other ones.
    fn run(mpi: Mpi, seed: u64, round: impl Fn(&mut Self)) {
        let number = |name| std::env::var(name).map_or(1, |it| it.parse::<u64>().unwrap());
        let random = seed + 16 * number("SEED");
        let mut dealer = Self { mpi, random, dealt: 0, known: Default::default() };
        (0..number("ROUNDS")).for_each(|_| round(&mut dealer));
        let [(calls, all_calls), (waits, all_waits)] = dealer.known;
        println!(
            "{mpi:?} knew {calls} of {all_calls} blocking calls, {waits} of {all_waits} waits"
        );
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % limit
    }

    /// No two of the calls match: each has a tag of its own, and a rank that is sent to has one.
    fn deal(&mut self, size: usize) -> Vec<Part> {
        let mut parts = Vec::from_iter((0..size).map(|rank| self.part(rank, size)));
        for rank in 0..size {
            let is_sent_to = parts.iter().enumerate().any(|(sender, Part(call, comm, peer, _))| {
                (call.sends() || matches!(call, Sendrecv | SendrecvReplace))
                    && comm.peers(sender, size).get(*peer as usize) == Some(&rank)
            });
            if !is_sent_to && !parts[rank].0.sends() && self.below(4) == 0 {
                parts[rank].3 = ANY;
            }
        }
        parts
    }

    fn part(&mut self, rank: usize, size: usize) -> Part {
        // The order shifts on each pass, so that every build and rank gets every call in time.
        let call = match POINT_TO_POINT[(self.dealt * 5 + self.dealt / 12) % 12] {
            // Intel MPI buffers even these within a node.
            LargeSend if self.mpi == Mpi::Intel => Ssend,
            LargeSendrecv if self.mpi == Mpi::Intel => Sendrecv,
            call => call,
        };
        self.dealt += 1;
        loop {
            let comm = [World, Duplicate, Reversed, Parity, OtherParity][self.below(5)];
            let peers = comm.peers(rank, size);
            let (peer, tag) = (self.below(peers.len()), 2 + rank + size * self.below(5000));
            if peers[peer] != rank {
                let peer = if !call.sends() && self.below(5) == 0 { ANY } else { peer as i32 };
                return Part(call, comm, peer, tag as i32);
            }
        }
    }

    /// Nothing may be wrong, and only a request of the MPICH family's may be unknown.
    fn check(&mut self, parts: &[Part], report: &Report) {
        report.only_finding("mpi_hang");
        let ranks = report.json["findings"][0]["mpi"]["ranks"].as_array().unwrap();
        assert_eq!(ranks.len(), parts.len());
        for (rank, part @ &Part(call, comm, peer, tag)) in parts.iter().enumerate() {
            let (thread, peers) = (&ranks[rank]["threads"][0], comm.peers(rank, parts.len()));
            let members = match comm {
                World | OtherParity => Value::Null,
                Parity => json!([[peers[0], peers.last(), 2]]),
                Duplicate | Reversed => json!([[0, parts.len() - 1, 1]]),
            };
            let name = (comm == Parity).then_some("parity");
            let truth = json!({
                "direction": if call.sends() { "send" } else { "receive" },
                "peer": peers.get(peer as usize).map_or(json!("any"), |peer| json!(peer)),
                "tag": if tag == ANY { json!("any") } else { json!(tag) },
                "communicator": {"world": comm == World, "name": name, "members": members},
            });
            let transfers = thread["transfers"].as_array().map_or(&[][..], Vec::as_slice);
            let context = format!("rank {rank} of {parts:?} is {part:?}, not {thread}");
            assert!(transfers.len() <= 1, "{context}");
            let mut is_known = true;
            for (field, truth) in truth.as_object().unwrap() {
                let found = &thread["transfers"][0][field];
                assert!(found.is_null() || found == truth, "{context}");
                assert!(field == "direction" || thread[field] == *found, "{context}");
                is_known &= !found.is_null();
            }
            let may_be_unknown =
                call.has_requests() && matches!(self.mpi, Mpi::Mpich5 | Mpi::Intel);
            assert!(is_known || may_be_unknown, "{context}");
            if !is_known {
                println!("unknown: {part:?} in rank {rank}");
            }
            let (known, all) = &mut self.known[usize::from(call.has_requests())];
            (*known, *all) = (*known + usize::from(is_known), *all + 1);
        }
    }

    fn play(&mut self, lab: &Lab, file: &str, flags: &str) {
        let parts = self.deal(6);
        let job = self.mpi.launch(lab, parts.len(), &command(lab, self.mpi, file, flags, &parts));
        self.check(&parts, &inspect(&job));
    }
}

mod library {
    use super::*;

    #[test]
    fn random_peers_in_c() {
        under_each(|lab, mpi| {
            Dealer::run(mpi, 1, |dealer| {
                ["-O0", "-O2"].into_iter().for_each(|flags| dealer.play(lab, "mpi_peers.c", flags));
            });
        });
    }

    #[test]
    fn random_peers_in_fortran() {
        under_each(|lab, mpi| {
            // Intel ships `mpi_f08` for its own compiler only.
            let newest = if mpi == Mpi::Intel { "-O2 -DUSE_MPI" } else { "-O2 -DUSE_MPI_F08" };
            Dealer::run(mpi, 2, |dealer| {
                for flags in ["-O0 -DMPIF_H", newest] {
                    dealer.play(lab, "mpi_peers.F90", flags);
                }
            });
        });
    }

    #[test]
    fn random_peers_on_two_nodes() {
        under_each(|lab, mpi| {
            Dealer::run(mpi, 3, |dealer| {
                let (hosts, parts) = (Hosts::start(lab), dealer.deal(3));
                let _job = mpi.launch_on(
                    lab,
                    &hosts,
                    "",
                    &command(lab, mpi, "mpi_peers.c", "-O2", &parts),
                );
                let ask = hosts.head.monitor(&format!("job --hosts=n[1-2] {STALL}"));
                dealer.check(&parts, &lab.report(ask));
            });
        });
    }

    #[test]
    fn a_tag_that_does_not_match_is_named() {
        under_each(|lab, mpi| {
            let parts = [
                Part(Recv, World, 1, 8),
                Part(Ssend, World, 0, 7),
                Part(SendAndBarrier, World, 3, 5),
                Part(Probe, World, 2, 6),
            ];
            let job = mpi.launch(lab, 4, &command(lab, mpi, "mpi_peers.c", "-O2", &parts));
            let words = [
                "MPI_Recv from rank 1, tag 8 ",
                "MPI_Ssend to rank 0, tag 7 ",
                "MPI_Barrier, which lacks ranks 0-1,3   < block_in (mpi_peers.c:",
                "Rank 1 sends tag 7, and rank 0 expects tag 8.",
                "Rank 2 has sent tag 5, and rank 3 expects tag 6.",
            ];
            assert_hang(lab, &inspect(&job), &[], &words);
        });
    }
}

#[test]
fn each_chain_is_followed_to_its_end() {
    let (lab, mpi) = (Lab::exclusive(), Mpi::OpenMpi4);
    let parts = [
        Part(Barrier, Parity, 0, 0),
        Part(WaitRecv, World, 3, 2),
        Part(Recv, Reversed, 1, 2),
        Part(Finalize, World, 0, 0),
        Part(Deadlock, World, 0, 0),
        Part(Ssend, World, 1, 2),
    ];
    let job = mpi.launch(&lab, 6, &command(&lab, mpi, "mpi_peers.c", "-O2", &parts));
    let words = [
        "MPI_Barrier on \"parity\", which lacks ranks 2,4",
        "waits for rank 4, which is stuck outside MPI. In all, the waits of ranks 0,2 end at rank 4.",
        "Rank 5 waits for rank 1, which waits for rank 3, which has called MPI_Finalize.",
        "is in a deadlock",
    ];
    assert_hang(&lab, &inspect(&job), &[4], &words);
}

#[test]
fn ten_thousand_ranks_fit_on_one_screen() {
    const SIZE: usize = 10_000;
    let lab = Lab::shared();
    let show = |peer_of: &dyn Fn(usize) -> usize| {
        let files = [0, 1].map(|node| {
            let ranks = (node * SIZE / 2..(node + 1) * SIZE / 2).map(|rank| {
                let receive = json!({
                    "direction": "receive", "peer": peer_of(rank), "tag": 3, "communicator": {"world": true},
                });
                let path = json!([{"function": "MPI_Recv"}, {"function": "main"}]);
                json!({
                    "rank": rank, "node": format!("n{node}"), "state": "waiting", "quiet_seconds": 9,
                    "threads": [{"call": "MPI_Recv", "path": path, "transfers": [receive]}],
                })
            });
            let job = json!({"id": "7", "size": SIZE, "stall_seconds": 9, "ranks": Vec::from_iter(ranks)});
            let report = json!({"version": 1, "findings": [], "processes": [], "threads": [], "notes": [],
                "long_hold_seconds": 5, "jobs": [job]});
            lab.sh.write_file(format!("{node}.json"), report.to_string()).unwrap();
            format!("{node}.json")
        });
        let shown = lab.finish(lab.monitor(&format!("show {}", files.join(" "))));
        assert!(shown.stdout.lines().count() <= 12, "{shown}");
        assert!(shown.stdout.lines().all(|line| line.len() < 200), "{shown}");
        shown.to_string()
    };
    let ring = show(&|rank| (rank + 1) % SIZE);
    assert!(ring.contains("MPI_Recv from the next rank, tag 3"), "{ring}");
    assert!(ring.contains("Ranks 0-9999 are in a cycle of waits"), "{ring}");
    let tree = show(&|rank| if rank == 0 { 1 } else { rank / 2 });
    assert!(tree.contains("MPI_Recv from various ranks, tag 3"), "{tree}");
    assert!(tree.contains("rank 0 waits for rank 1, which waits for rank 0."), "{tree}");
}
