//! Which daemon reports a job's trouble, as far as this one knows. See `cluster::errand`.

use crate::cluster::errand::{Standing, Turn};
use monitor_core::job_record::Topic;
use std::collections::BTreeMap;

/// The user is the kernel's word, so nobody can affect another user's job by naming its ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub job: u32,
    pub uid: u32,
    pub topic: Topic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Open,
    Gathering(Turn),
    /// Another daemon has just gathered, though this node had no finding to give it.
    Overtaken,
    ReportedHere,
    ReportedElsewhere,
}

/// Has an entry only for a trouble that this node has seen for itself.
#[derive(Default)]
pub struct Reporters(BTreeMap<Trouble, Stage>);

impl Reporters {
    pub fn stage(&mut self, trouble: Trouble) -> Stage {
        *self.0.entry(trouble).or_insert(Stage::Open)
    }

    pub fn set(&mut self, trouble: Trouble, stage: Stage) {
        self.0.insert(trouble, stage);
    }

    pub fn forget(&mut self, trouble: Trouble) {
        self.0.remove(&trouble);
    }

    /// Returns whether this daemon is to gather now.
    pub fn begin(&mut self, trouble: Trouble, turn: Turn) -> bool {
        let stage = match self.stage(trouble) {
            Stage::Open => Stage::Gathering(turn),
            Stage::Overtaken => Stage::Open,
            other => other,
        };
        self.set(trouble, stage);
        stage == Stage::Gathering(turn)
    }

    /// Returns whether this daemon is to report. `standing` is the greatest of the nodes' replies.
    pub fn finish(&mut self, trouble: Trouble, standing: Standing, has_verdict: bool) -> bool {
        let stage = match (self.stage(trouble), standing) {
            (Stage::ReportedElsewhere, _) | (_, Standing::Reported) => Stage::ReportedElsewhere,
            (Stage::Gathering(_), Standing::Accepted) if has_verdict => Stage::ReportedHere,
            _ => Stage::Open,
        };
        self.set(trouble, stage);
        stage == Stage::ReportedHere
    }

    /// A daemon, perhaps this one, offers to report. `gives_finding`: our answer holds a finding
    /// on the topic, so its report will.
    pub fn hear(&mut self, trouble: Trouble, turn: Turn, gives_finding: bool) -> Standing {
        let Some(stage) = self.0.get_mut(&trouble) else { return Standing::Accepted };
        match *stage {
            Stage::ReportedHere => return Standing::Reported,
            Stage::Gathering(own) if own < turn => return Standing::Gathering,
            Stage::Gathering(own) if own == turn => {}
            Stage::ReportedElsewhere => {}
            _ if gives_finding => *stage = Stage::ReportedElsewhere,
            _ => *stage = Stage::Overtaken,
        }
        Standing::Accepted
    }
}

#[test]
fn of_three_daemons_exactly_one_reports_however_their_steps_interleave() {
    use proptest::prelude::*;
    let trouble = Trouble { job: 7, uid: 1000, topic: Topic::Hang };
    let turn = |daemon: usize| Turn { rank: 0, tie: daemon as u64 };
    // Each daemon begins, asks the three nodes, and finishes.
    let order = Just([[0usize; 5], [1; 5], [2; 5]].concat()).prop_shuffle();
    proptest!(ProptestConfig::with_cases(2000), |(order in order, gives_finding: bool)| {
        let mut daemons: [Reporters; 3] = Default::default();
        daemons.iter_mut().for_each(|it| _ = it.stage(trouble));
        let (mut steps, mut gathers) = ([0; 3], [false; 3]);
        let (mut standings, mut reports) = ([Standing::Accepted; 3], 0);
        for me in order {
            match steps[me] {
                0 => gathers[me] = daemons[me].begin(trouble, turn(me)),
                _ if !gathers[me] => {}
                4 => reports += u32::from(daemons[me].finish(trouble, standings[me], true)),
                step => {
                    let reply = daemons[step - 1].hear(trouble, turn(me), gives_finding);
                    standings[me] = standings[me].max(reply);
                }
            }
            steps[me] += 1;
        }
        prop_assert_eq!(reports, 1);
    });
}
