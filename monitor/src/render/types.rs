//! The report types in their `Text` form.

use monitor_core::form::Text;
use monitor_core::{observation, report};

pub type Report = report::Report<Text>;
pub type Answer = report::answer::Answer<Text>;
pub type BatchFacts = report::batch_facts::BatchFacts<Text>;
pub type CoreFacts = report::core_file::CoreFacts<Text>;
pub type Held = report::core_file::Held<Text>;
pub type Finding = report::finding::Finding<Text>;
pub type ThreadFacts = report::finding::ThreadFacts<Text>;
pub type LockRef = report::finding::LockRef<Text>;
pub type HoldFacts = report::finding::HoldFacts<Text>;
pub type WantFacts = report::finding::WantFacts<Text>;
pub type LockFacts = report::finding::LockFacts<Text>;
pub type Job = report::job::Job<Text>;
pub type Rank = report::job::Rank<Text>;
pub type RankThread = report::job::RankThread<Text>;
pub type Group = report::threads::Group<Text>;
pub type Ranking = report::contention::Ranking<Text>;
pub type LockRow = report::contention::LockRow<Text>;
pub type SiteRow = report::contention::SiteRow<Text>;
pub type Queue = report::recent::Queue<Text>;
pub type Moment = report::recent::Moment<Text>;
pub type Label = observation::lock::Label<Text>;
pub type Work = observation::thread::Work<Text>;
