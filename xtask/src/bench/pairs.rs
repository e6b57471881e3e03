//! Repeats a pair of measurements, one bare and one watched, until their ratio is known well enough.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::ratio::Ratio;
use super::spread::Spread;

/// Half of the 1% that is to be resolved.
const MARGIN: f64 = 0.005;
/// With fewer, a narrow interval may be luck.
const ENOUGH: usize = 20;
const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub enum Rounds {
    Exactly(usize),
    /// Until the interval is narrow enough to resolve 1%, or `BENCH_SECONDS` have passed.
    Resolving,
}

#[derive(Default)]
pub struct Pairs {
    pub bare: Vec<f64>,
    pub watched: Vec<f64>,
}

impl Pairs {
    /// `pair` is given the order of its two measurements, as whether each is watched, and returns them in that order.
    pub fn measure(
        rounds: Rounds,
        mut pair: impl FnMut([bool; 2]) -> Result<[f64; 2]>,
    ) -> Result<Self> {
        let limit =
            std::env::var("BENCH_SECONDS").ok().map(|it| it.parse().map(Duration::from_secs));
        let (limit, start) = (limit.transpose()?.unwrap_or(TIME_LIMIT), Instant::now());
        let mut pairs = Self::default();
        loop {
            // Each goes first in turn, so that neither gains from warming up or from drift.
            if pairs.bare.len() % 2 == 0 {
                let [bare, watched] = pair([false, true])?;
                pairs.push(bare, watched);
            } else {
                let [watched, bare] = pair([true, false])?;
                pairs.push(bare, watched);
            }
            let count = pairs.bare.len();
            let is_done = match rounds {
                Rounds::Exactly(wanted) => count == wanted,
                Rounds::Resolving => {
                    count >= ENOUGH && pairs.ratio().margin < MARGIN
                        || count >= 6 && start.elapsed() > limit
                }
            };
            if is_done {
                return Ok(pairs);
            }
        }
    }

    pub fn ratio(&self) -> Ratio {
        Ratio::of(&self.watched, &self.bare)
    }

    pub fn print(&self, watcher: &str, unit: &str) {
        let [bare, watched] = [&self.bare, &self.watched].map(|it| Spread::of(it).median);
        println!("  {watcher:<56}{bare:>9.1} ->{watched:>9.1} {unit}  {} times bare", self.ratio());
    }

    fn push(&mut self, bare: f64, watched: f64) {
        self.bare.push(bare);
        self.watched.push(watched);
    }
}
