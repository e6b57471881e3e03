//! How long the wait probes' next window is, and how much time it stands for.

use std::time::Duration;

/// Attaching patches the kernel's code, which interrupts every CPU, so windows are no closer.
const MIN_PERIOD: f64 = 0.5;
const MIN_LENGTH: f64 = 0.010;
const MAX_LENGTH: f64 = 0.250;
/// An overdraft is repaid over about this many seconds.
const REPAYMENT: f64 = 10.0;
/// How much of what the earlier windows showed is kept at each new one.
const MEMORY: f64 = 0.75;
const MIN_WINDOWS: u32 = 8;
/// Beyond this, attaching was only spinning until another CPU answered, which no workload pays for.
const MAX_OVERHEAD: Duration = Duration::from_millis(5);

/// A period of `weight` equal slots, of which one is measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slots {
    pub length: Duration,
    pub weight: u32,
}

/// What a period came to.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub period: Duration,
    pub attached: Duration,
    /// Of the kernel programs.
    pub cost: Duration,
    /// Of attaching and detaching them.
    pub overhead: Duration,
}

/// All in seconds.
#[derive(Default)]
pub struct Schedule {
    attached: f64,
    cost: f64,
    overhead: f64,
    overdraft: f64,
    windows: u32,
}

impl Slots {
    pub fn period(&self) -> Duration {
        self.length.saturating_mul(self.weight)
    }
}

impl Schedule {
    /// `load`: the share of the time that the probes cost when they ran out of budget.
    pub fn new(load: f64) -> Self {
        Self { attached: MIN_LENGTH, cost: load * MIN_LENGTH, ..Self::default() }
    }

    /// None if the probes can stay attached. It depends only on the past, so it biases no estimate.
    pub fn next(&self, share: f64) -> Option<Slots> {
        let load = self.cost / self.attached;
        if self.windows >= MIN_WINDOWS && load < share / 2.0 && self.overdraft == 0.0 {
            return None;
        }
        let share = (share - self.overdraft / REPAYMENT).max(share / 4.0);
        let period = MIN_PERIOD.max(2.0 * self.overhead / share);
        let length = ((share * period - self.overhead) / load).clamp(MIN_LENGTH, MAX_LENGTH);
        let period = period.max((length * load + self.overhead) / share);
        Some(Slots {
            length: Duration::from_secs_f64(length),
            weight: (period / length).ceil() as u32,
        })
    }

    pub fn account(&mut self, outcome: Outcome, share: f64) {
        let [period, attached, cost, overhead] =
            [outcome.period, outcome.attached, outcome.cost, outcome.overhead.min(MAX_OVERHEAD)]
                .map(|it| it.as_secs_f64());
        self.attached = self.attached * MEMORY + attached;
        self.cost = self.cost * MEMORY + cost;
        self.overhead = self.overhead * MEMORY + overhead * (1.0 - MEMORY);
        self.overdraft = (self.overdraft + cost + overhead - share * period).max(0.0);
        self.windows = self.windows.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARE: f64 = 0.002;

    /// The time and the cost of up to so many periods, in which the probes cost `load` while attached.
    fn run(schedule: &mut Schedule, load: f64, periods: usize) -> (f64, f64) {
        let (mut elapsed, mut spent) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..periods {
            let Some(slots) = schedule.next(SHARE) else { break };
            assert!(slots.weight >= 2, "{slots:?}");
            let (cost, overhead) = (slots.length.mul_f64(load), Duration::from_micros(300));
            schedule.account(
                Outcome { period: slots.period(), attached: slots.length, cost, overhead },
                SHARE,
            );
            (elapsed, spent) = (elapsed + slots.period(), spent + cost + overhead);
        }
        (elapsed.as_secs_f64(), spent.as_secs_f64())
    }

    #[test]
    fn any_load_averages_to_the_budget_and_uses_most_of_it() {
        for load in [0.003, 0.02, 0.25, 30.0] {
            let (elapsed, spent) = run(&mut Schedule::new(SHARE), load, 2000);
            assert!(
                (0.7..1.02).contains(&(spent / elapsed / SHARE)),
                "{load}: {}",
                spent / elapsed
            );
        }
    }

    #[test]
    fn one_slow_attachment_leaves_no_long_gap() {
        let mut schedule = Schedule::new(0.02);
        run(&mut schedule, 0.02, 50);
        let [period, attached, cost, overhead] = [500, 40, 1, 100].map(Duration::from_millis);
        schedule.account(Outcome { period, attached, cost, overhead }, SHARE);
        assert!(schedule.next(SHARE).unwrap().period() < Duration::from_secs(3));
    }

    #[test]
    fn the_probes_stay_attached_again_soon_after_the_load_has_gone() {
        let mut schedule = Schedule::new(0.25);
        run(&mut schedule, 0.25, 50);
        let (elapsed, _) = run(&mut schedule, 0.0, 100);
        assert!(schedule.next(SHARE).is_none() && elapsed < 15.0, "{elapsed}");
    }
}
