//! A histogram of durations, in the kernel's buckets.

use monitor_ebpf::timing::{BUCKETS, bucket_start};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    pub total: Duration,
    pub shortest: Duration,
    pub longest: Duration,
    /// Only the buckets that count something.
    pub buckets: BTreeMap<usize, u64>,
}

impl Distribution {
    pub fn count(&self) -> u64 {
        self.buckets.values().fold(0, |sum, count| sum.saturating_add(*count))
    }

    pub fn merge(&mut self, other: &Distribution) {
        // An estimate from looks has a total, and no single waits.
        self.total = self.total.saturating_add(other.total);
        if other.buckets.is_empty() {
            return;
        }
        let first = self.buckets.is_empty();
        self.shortest = if first { other.shortest } else { self.shortest.min(other.shortest) };
        self.longest = self.longest.max(other.longest);
        for (bucket, count) in &other.buckets {
            *self.buckets.entry(*bucket).or_default() += count;
        }
    }

    /// Narrows extremes that were taken over a longer time than the counts.
    pub fn within_buckets(mut self) -> Self {
        if let Some((first, last)) = self.buckets.keys().next().zip(self.buckets.keys().last()) {
            (self.shortest, self.longest) =
                (start_of(*first).max(self.shortest), self.end_of(*last));
        }
        self
    }

    /// Interpolated within its bucket, which is at most 12.5% wide above 8 µs.
    pub fn quantile(&self, share: f64) -> Duration {
        let mut rank = share * self.count() as f64;
        for (&bucket, &count) in &self.buckets {
            if rank <= count as f64 {
                let start = start_of(bucket).max(self.shortest);
                let width = self.end_of(bucket).saturating_sub(start);
                return start + width.mul_f64(rank / count as f64);
            }
            rank -= count as f64;
        }
        self.longest
    }

    /// How many were shorter than `bound`; exact if that is a power of two of microseconds.
    pub fn count_below(&self, bound: Duration) -> u64 {
        let below = self.buckets.iter().filter(|(bucket, _)| start_of(**bucket) < bound);
        below.map(|(_, count)| count).sum()
    }

    /// The count from each power of two of microseconds, from the shortest to the longest.
    pub fn octaves(&self) -> Vec<(u64, u64)> {
        let octave = |bucket: &usize| u64::BITS - (bucket_start(*bucket) / 1000).leading_zeros();
        let ends = self.buckets.keys().next().zip(self.buckets.keys().next_back());
        let all = ends.into_iter().flat_map(|(first, last)| octave(first)..=octave(last));
        let count = |of| self.buckets.iter().filter(|it| octave(it.0) == of).map(|it| it.1).sum();
        all.map(|it| (1 << it >> 1, count(it))).collect()
    }

    fn end_of(&self, bucket: usize) -> Duration {
        if bucket + 1 < BUCKETS { start_of(bucket + 1).min(self.longest) } else { self.longest }
    }
}

fn start_of(bucket: usize) -> Duration {
    Duration::from_nanos(bucket_start(bucket))
}

#[cfg(test)]
mod tests {
    use super::*;
    use monitor_ebpf::timing::bucket;

    fn of(micros: impl IntoIterator<Item = u64>) -> Distribution {
        let mut all = Distribution::default();
        for total in micros.into_iter().map(Duration::from_micros) {
            let buckets = [(bucket(total.as_nanos() as u64), 1)].into();
            all.merge(&Distribution { total, shortest: total, longest: total, buckets });
        }
        all
    }

    #[test]
    fn equal_durations_give_exact_quantiles() {
        assert_eq!(of([20_100; 50]).quantile(0.5), Duration::from_micros(20_100));
    }

    #[test]
    fn an_earlier_extreme_does_not_outlast_its_count() {
        let longest = Duration::from_secs(1);
        let recent = Distribution { longest, ..of([1030]) }.within_buckets();
        assert_eq!((recent.shortest.as_micros(), recent.longest.as_micros()), (1030, 1152));
    }

    #[test]
    fn octaves_include_the_empty_ones_between() {
        assert_eq!(of([0, 1, 4, 7, 8]).octaves(), [(0, 1), (1, 1), (2, 0), (4, 2), (8, 1)]);
    }

    #[test]
    fn quantiles_of_an_even_spread_are_within_a_percent() {
        let spread = of(1..=10_000);
        for share in [0.1, 0.5, 0.99] {
            let ratio = spread.quantile(share).as_secs_f64() / (share * 0.01);
            assert!((0.99..1.01).contains(&ratio), "{share}: {ratio}");
        }
        assert_eq!(spread.count_below(Duration::from_micros(1024)), 1023);
    }
}
