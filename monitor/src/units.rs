//! Durations and percentages, as flags and the configuration file give them.

use anyhow::{Context, Result, ensure};
use std::time::Duration;

const MAX_DURATION: Duration = Duration::from_secs(3650 * 86400);

pub fn duration(text: &str) -> Result<Duration> {
    let span =
        humantime::parse_duration(text).context("write it with a unit, such as 500ms, 5s or 2m")?;
    ensure!(
        !span.is_zero() && span <= MAX_DURATION,
        "it must be more than zero, and under ten years"
    );
    Ok(span)
}

pub fn share_of_core(text: &str) -> Result<Option<f64>> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    let percent =
        text.trim_end_matches('%').parse().ok().filter(|it| (0.001..=100_000.0).contains(it));
    let percent: f64 =
        percent.context("write a percentage above zero, such as 10 or 0.5%, or `off`")?;
    Ok(Some(percent / 100.0))
}
