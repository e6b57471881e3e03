//! Keeps probes' average cost within a share of one core, by switching them off and on.

use std::time::Duration;

/// The budget can be saved up for this long, which is also the shortest gap.
const HORIZON: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Budget {
    share: f64,
    /// Seconds of the target's time that may still be spent; negative when overdrawn.
    credit: f64,
}

impl Budget {
    pub fn new(share: f64) -> Self {
        Self { share, credit: share * HORIZON.as_secs_f64() }
    }

    pub fn set_share(&mut self, share: f64) {
        self.share = share;
    }

    pub fn account(&mut self, elapsed: Duration, cost: Duration) {
        let earned = self.share * elapsed.as_secs_f64();
        self.credit = (self.credit + earned - cost.as_secs_f64()).min(self.full());
    }

    pub fn is_spent(&self) -> bool {
        self.credit < 0.0
    }

    /// How long to stay detached, to repay any overdraft and start afresh.
    pub fn time_to_refill(&self) -> Duration {
        Duration::try_from_secs_f64((self.full() - self.credit) / self.share)
            .unwrap_or(Duration::MAX)
    }

    fn full(&self) -> f64 {
        self.share * HORIZON.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of the time that probes cost, if they cost `load` of it while attached.
    fn average_cost(load: f64) -> f64 {
        let tick = Duration::from_millis(10);
        let (mut budget, mut elapsed, mut spent) =
            (Budget::new(0.1), Duration::ZERO, Duration::ZERO);
        while elapsed < Duration::from_secs(600) {
            budget.account(tick, tick.mul_f64(load));
            (elapsed, spent) = (elapsed + tick, spent + tick.mul_f64(load));
            if budget.is_spent() {
                let gap = budget.time_to_refill();
                budget.account(gap, Duration::ZERO);
                elapsed += gap;
            }
        }
        spent.div_duration_f64(elapsed)
    }

    #[test]
    fn a_light_load_is_never_interrupted() {
        assert!((average_cost(0.09) - 0.09).abs() < 1e-6);
    }

    #[test]
    fn a_heavy_load_averages_to_the_budget() {
        for load in [0.2, 1.0, 32.0] {
            assert!((average_cost(load) - 0.1).abs() < 0.002, "{load}: {}", average_cost(load));
        }
    }
}
