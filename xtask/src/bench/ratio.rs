//! The ratio of paired measurements, with its confidence interval.

use std::fmt;

/// The normal distribution's two-sided 95% point.
const Z: f64 = 1.96;

/// The geometric mean of each pair's ratio. Unlike a median, it counts costs that fall on few pairs.
pub struct Ratio {
    mean_log: f64,
    /// Half the width of the 95% interval of `mean_log`, by Student's t.
    pub margin: f64,
    pairs: usize,
}

impl Ratio {
    pub fn of(samples: &[f64], baselines: &[f64]) -> Self {
        let logs =
            Vec::from_iter(samples.iter().zip(baselines).map(|(one, base)| (one / base).ln()));
        let (count, freedom) = (logs.len() as f64, logs.len() as f64 - 1.0);
        let mean_log = logs.iter().sum::<f64>() / count;
        let variance = logs.iter().map(|log| (log - mean_log).powi(2)).sum::<f64>() / freedom;
        Self { mean_log, margin: student(freedom) * (variance / count).sqrt(), pairs: logs.len() }
    }

    pub fn value(&self) -> f64 {
        self.mean_log.exp()
    }
}

/// By its series in 1 / `freedom`, which is within 1% from four degrees of freedom on.
fn student(freedom: f64) -> f64 {
    let first = (Z.powi(3) + Z) / 4.0;
    let second = (5.0 * Z.powi(5) + 16.0 * Z.powi(3) + 3.0 * Z) / 96.0;
    let third = (3.0 * Z.powi(7) + 19.0 * Z.powi(5) + 17.0 * Z.powi(3) - 15.0 * Z) / 384.0;
    Z + first / freedom + second / freedom.powi(2) + third / freedom.powi(3)
}

impl fmt::Display for Ratio {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [low, high] = [-self.margin, self.margin].map(|it| (self.mean_log + it).exp());
        write!(out, "{:.3} [{low:.3}, {high:.3}; {} pairs]", self.value(), self.pairs)
    }
}

#[test]
fn drift_cancels_within_pairs_and_the_interval_is_students() {
    let baselines = [10.0, 100.0, 2.0, 50.0, 7.0];
    assert_eq!(
        Ratio::of(&baselines.map(|it| it * 2.0), &baselines).to_string(),
        "2.000 [2.000, 2.000; 5 pairs]"
    );
    // The logarithms have a standard error of 0.5 ^ 0.5, and the tables give t = 2.776.
    let ratio = Ratio::of(&[-2.0, -1.0, 0.0, 1.0, 2.0].map(f64::exp), &[1.0; 5]);
    assert!((ratio.margin / 0.5f64.sqrt() / 2.776 - 1.0).abs() < 0.01, "{}", ratio.margin);
}
